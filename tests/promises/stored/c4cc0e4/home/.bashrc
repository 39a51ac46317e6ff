export BEFORE=mine
if [ -r /@HOME@/.local/share/gpu-arch/uv.sh ]; then . /@HOME@/.local/share/gpu-arch/uv.sh; fi  # added by gpu-arch setup
