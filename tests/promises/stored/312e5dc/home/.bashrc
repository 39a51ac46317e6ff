export BEFORE=mine

# >>> gpu-arch >>>
# `gpu-arch disable --user` removes this.
case ":${PYTHONPATH-}:" in
  *:/@HOME@/.local/share/gpu-arch/hook:*) ;;
  *) export PYTHONPATH=/@HOME@/.local/share/gpu-arch/hook"${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
# <<< gpu-arch <<<
