# >>> gpu-arch >>> (it made this file)
# `gpu-arch disable --user` removes this.
if not contains -- '/@HOME@/.local/share/gpu-arch/hook' $PYTHONPATH
    set --global --export --path PYTHONPATH '/@HOME@/.local/share/gpu-arch/hook' $PYTHONPATH
end
# <<< gpu-arch <<<
