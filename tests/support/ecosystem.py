"""A small copy of PyPI's CUDA packages, with the versions, pins and GPUs of the real ones."""

from tests.support.packages import cuda_wheel, cudnn_wheel, torch_wheel, wheel

OLD, MIDDLE, NEW = "maxwell_to_hopper", "volta_to_blackwell", "turing_to_blackwell"
CUDNN = "nvidia-cudnn-cu12"


def write_ecosystem(to):
    torch_wheel(to, "2.1.2", OLD)
    torch_wheel(to, "2.7.0", OLD)
    torch_wheel(to, "2.7.1", OLD, requires=[f"{CUDNN}==9.5.1.17"])
    torch_wheel(to, "2.8.0", MIDDLE)
    torch_wheel(to, "2.10.0", MIDDLE)
    torch_wheel(to, "2.16.0", NEW, "13.0")
    cudnn_wheel(to, "9.5.1.17", OLD)
    cudnn_wheel(to, "9.10.2.21", "maxwell_to_blackwell")
    cudnn_wheel(to, "9.11.0.98", "with_strays")

    for name, version, kernels, cuda, requires in [
        ("torchvision", "0.16.2", OLD, 12, ["torch==2.1.2"]),
        ("torchvision", "0.22.1", OLD, 12, ["torch==2.7.1"]),
        ("torchvision", "0.23.0", MIDDLE, 12, ["torch==2.8.0"]),
        ("torchvision", "0.25.0", MIDDLE, 12, ["torch==2.10.0"]),
        ("torchvision", "0.29.1", NEW, 13, ["torch>=2.14.0"]),
        ("torchvision", "0.29.2", NEW, 13, ["torch>=2.14.0"]),
        ("torchaudio", "2.7.1", OLD, 12, ["torch==2.7.1"]),
        ("torchaudio", "2.10.0", MIDDLE, 12, ["torch==2.10.0"]),
        ("torchaudio", "2.11.0", NEW, 13, []),
        ("torchaudio", "2.11.1", NEW, 13, ["torch>=2.11"]),
        ("xformers", "0.0.30", OLD, 12, ["torch==2.7.0"]),
        ("xformers", "0.0.31", NEW, 12, ["torch==2.7.1"]),
        ("xformers", "0.0.35", NEW, 12, ["torch>=2.10"]),
        ("onnxruntime-gpu", "1.26.0", OLD, 12, []),
        ("onnxruntime-gpu", "1.32.0", NEW, 13, []),
        ("vllm", "0.10.0", MIDDLE, 12, ["torch==2.7.1"]),
        ("vllm", "0.35.0", NEW, 13, ["torch==2.16.0"]),
        ("cupy-cuda12x", "14.2.0", "maxwell_to_blackwell", 12, []),
        ("cupy-cuda12x", "14.3.0", "maxwell_to_blackwell", 12, []),
        ("cupy-cuda13x", "14.2.0", NEW, 13, []),
        ("jax-cuda12-plugin", "0.10.2", "maxwell_to_blackwell", 12, [f"{CUDNN}>=9.8"]),
        ("jax-cuda13-plugin", "0.10.2", NEW, 13, []),
        ("warp-lang", "1.17.0", "maxwell_to_blackwell", 12, []),
        ("warp-lang", "1.20.1", NEW, 13, []),
    ]:
        cuda_wheel(to, name, version, kernels, cuda, requires)

    for version in ("0.5", "0.10.0", "0.13.0"):
        wheel(to, "torchcodec", version)
    code = {"module.py": "def work():\n    return 1\n"}
    plugins = [f"jax-cuda{n}-plugin==0.10.2; extra == 'cuda{n}'" for n in (12, 13)]
    wheel(to, "jax", "0.6.2", code, extras=["cuda12"])
    wheel(to, "jax", "0.10.2", code, plugins, extras=["cuda12", "cuda13"])
    wheel(to, "detector", "8.0", code, ["torch>=1.8", "torchvision>=0.9", "unrelated"])
    script = {"viewer-1.0.dist-info/entry_points.txt": "[console_scripts]\nviewer = viewer:main\n"}
    script["viewer.py"] = (
        "import torch.version\ndef main():\n    print(torch.version.__version__)\n"
    )
    wheel(to, "viewer", "1.0", script, ["torch"])
    wheel(to, "old-app", "1.0", code, ["torch==2.1.2"])
    wheel(to, "old-app", "2.0", code, ["torch>=2.8"])
    wheel(to, "old-app", "3.0", code, ["torch>=2.10"])
    through_jax = [f"jax[cuda{n}]; extra == 'cuda{n}'" for n in (12, 13)]
    wheel(to, "sampler", "1.0", code, through_jax, extras=["cuda12", "cuda13"])
    wheel(to, "flax", "1.0", code, ["jax[cuda13]"])
    wheel(to, "reserved", "0.0.1", {"reserved/__init__.py": '"Coming soon."\n'})
    wheel(to, "reserved", "2.0", code, ["torch==2.16.0"])
    for version in ("1", "2"):
        wheel(to, "unrelated", version)
        wheel(to, "charm", version, code)
    return to


def write_publisher_index(to):
    torch_wheel(to, "2.14.1+cu126", OLD, "12.6")
    cuda_wheel(to, "torchvision", "0.29.1+cu126", OLD, 12, ["torch>=2.14.0"])
    cuda_wheel(to, "torchaudio", "2.11.0+cu126", OLD, 12, [])
    wheel(to, "unrelated", "99")
    # Every page lists old files with no local version. PyPI has yanked this one.
    wheel(to, "torchvision", "0.2.0", requires=["torch"])
    return to


def cuda_packages(folder):
    """What an environment has of the ecosystem's, less NVIDIA's libraries, as pins in a line."""
    records = folder.glob("lib/*/site-packages/*.dist-info")
    pins = (record.stem.replace("-", "==").replace("_", "-") for record in records)
    return " ".join(sorted(pin for pin in pins if not pin.startswith(("nvidia", "gpu-arch"))))
