# Written by gpu-arch: central hook 1. Deleting this file turns off every link to it.
import _imp, _frozen_importlib_external as machinery
code = machinery.SourceFileLoader("_", '/@SOURCE@/pip_gpu_arch/setting_up/central.py').get_code("_")
_imp._fix_co_filename(code, "<gpu-arch>")
exec(code)
start(machinery.SourceFileLoader, *(('/@PYTHON@', ['/@SOURCE@', '/@LIBRARIES@']), '_gpu_arch_link.pth', 'import sys; exec("try:\\n with open(\'/@HOME@/.local/share/gpu-arch/pip-hook.py\', \'rb\') as file: exec(file.read(), {})\\nexcept Exception: pass", {})\n', '/@HOME@/.local/share/gpu-arch/inherited-1.txt'))
