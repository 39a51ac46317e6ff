# >>> gpu-arch >>> (it made this file)
# `gpu-arch disable --user` removes this.
$env:PYTHONPATH = (@('/@HOME@/.local/share/gpu-arch/hook') + ("$env:PYTHONPATH" -split ':') | Where-Object { $_ } | Select-Object -Unique) -join ':'
# <<< gpu-arch <<<
