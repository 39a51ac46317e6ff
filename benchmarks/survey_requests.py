"""The survey's requests, and what each requested package must do to count as working."""

REQUESTS = [
    "torch torchvision torchaudio",
    "faster-whisper",
    "whisperx",
    "ultralytics",
    "diffusers[torch]",
    "sentence-transformers",
    "transformers[torch] bitsandbytes",
    "tensorflow[and-cuda]",
    "jax[cuda12]",
    "lightning",
    "timm",
    "peft",
    "xformers",
    "vllm",
    "easyocr",
    "onnxruntime-gpu",
    "rembg[gpu]",
    "cupy-cuda12x",
    "xgboost",
    "pyannote.audio",
    "faster-whisper torch",
    "unsloth",
    "torchao transformers torch",
    "onnxruntime-gpu torch<2.11",  # PyPI's torch is for CUDA 12 up to 2.10
    "insightface onnxruntime-gpu",
    "torch cupy-cuda12x",
    "f5-tts",
    "docling",
]

#: Some packages load NVIDIA's libraries only once they have a GPU, so the real loader is asked for
#: them after the import. Nothing is done that an application would not do.
PRELUDE = """
import ctypes, glob, importlib.util, os, re, subprocess

def with_torch():
    import torch
    assert (torch.ones(2) + 1).numpy().sum() == 4
    return torch

def tiny_bert():
    from transformers import BertConfig, BertModel
    sizes = dict(hidden_size=8, num_attention_heads=1, num_hidden_layers=1, intermediate_size=8)
    return BertModel(BertConfig(**sizes))

def load_for(package, names):
    for name in set(names) - {"libcuda.so.1"}:
        try:
            ctypes.CDLL(name)
        except OSError as error:
            raise SystemExit(f"{package} could not use a GPU: {error}")

def with_onnxruntime():
    import onnxruntime, onnxruntime.datasets
    model = onnxruntime.datasets.get_example("mul_1.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    session.run(None, {"X": [[1.0, 2.0]] * 3})
    assert "CUDAExecutionProvider" in onnxruntime.get_available_providers(), "onnxruntime"
    provider = onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_cuda.so"
    linked = subprocess.run(["ldd", provider], capture_output=True, text=True).stdout
    cudnn = [] if "libcudnn" in linked else ["libcudnn.so.9"]  # it then opens that by name
    load_for("onnxruntime", re.findall(r"(\\S+) => not found", linked) + cudnn)

def with_tensorflow():
    import tensorflow
    assert tensorflow.reduce_sum([1, 2]).numpy() == 3
    folder = os.path.dirname(tensorflow.__file__)
    table = subprocess.check_output(["readelf", "-d", folder + "/libtensorflow_framework.so.2"])
    paths = re.findall(r"\\$ORIGIN([^:\\]]*)", table.decode())
    for wheel in ("cuda_runtime", "cublas", "cufft", "cusolver", "cusparse", "cudnn"):
        stem = wheel.replace("cuda_runtime", "cudart")
        (path,) = glob.glob(f"{folder}/../nvidia/{wheel}/lib/lib{stem}.so.*[0-9]")[:1]
        name = os.path.basename(path)
        if not any(os.path.exists(f"{folder}{own}/{name}") for own in paths):
            load_for("tensorflow", [name])

def with_cupy():
    import cupy, numpy
    from cupy.cuda import cublas, cufft
    assert cupy.get_array_module(numpy.ones(1)) is numpy

def read_audio():
    import wave
    from torchcodec.decoders import AudioDecoder
    with wave.open("silence.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))
    AudioDecoder("silence.wav").get_all_samples()

def with_ctranslate2():
    import ctranslate2, numpy
    assert ctranslate2.StorageView.from_array(numpy.ones(2, "float32")).shape == [2]
    (library,) = glob.glob(ctranslate2.__path__[0] + ".libs/libctranslate2*")
    names = re.findall(rb"libcublas\\.so\\.\\d+", open(library, "rb").read())
    load_for("ctranslate2", map(bytes.decode, names))
"""

OPERATIONS = {
    "torch": "with_torch()",
    "torchvision": "import torchvision; t = with_torch()\n"
    "torchvision.ops.nms(t.ones(1, 4), t.ones(1), 0.5)",
    "torchaudio": "import torchaudio; t = with_torch()\n"
    "torchaudio.functional.lfilter(t.ones(9), t.ones(2), t.ones(2))",
    "faster-whisper": "import faster_whisper; with_ctranslate2()",
    "whisperx": "import whisperx.asr, whisperx.audio\n"
    "whisperx.audio.log_mel_spectrogram(with_torch().ones(1600), 80); with_ctranslate2()",
    "ultralytics": "import ultralytics\n"
    "ultralytics.YOLO('yolov8n.yaml').model.eval()(with_torch().ones(1, 3, 32, 32))",
    "diffusers": "from diffusers import AutoencoderKL\n"
    "AutoencoderKL()(with_torch().ones(1, 3, 8, 8))",
    "sentence-transformers": "from sentence_transformers import util; t = with_torch()\n"
    "util.cos_sim(t.ones(2), t.ones(2)); tiny_bert()",
    "transformers": "t = with_torch(); tiny_bert()(t.ones(1, 2, dtype=t.long))",
    "bitsandbytes": "import bitsandbytes; bitsandbytes.functional.create_dynamic_map()",
    "tensorflow": "with_tensorflow()",
    "jax": "os.environ['JAX_PLATFORMS'] = 'cpu'; import jax; assert jax.numpy.ones(2).sum() == 2",
    "lightning": "import lightning\n"
    "lightning.Fabric(accelerator='cpu').to_device(with_torch().ones(1))",
    "timm": "import timm; timm.create_model('resnet18').eval()(with_torch().ones(1, 3, 32, 32))",
    "peft": "import peft; with_torch()\n"
    "peft.get_peft_model(tiny_bert(), peft.LoraConfig(target_modules=['query']))",
    "xformers": "with_torch(); from xformers.ops import memory_efficient_attention\n"
    "from xformers import _cpp_lib; assert not _cpp_lib._cpp_library_load_exception, 'xformers'",
    "vllm": "with_torch(); import vllm; vllm.SamplingParams(temperature=0); vllm.LLM",
    "easyocr": "import easyocr, easyocr.craft\n"
    "easyocr.craft.CRAFT().eval()(with_torch().ones(1, 3, 32, 32))",
    "onnxruntime-gpu": "with_onnxruntime()",
    "rembg": "import rembg; with_onnxruntime()",
    "cupy-cuda12x": "with_cupy()",
    "xgboost": "import xgboost, numpy\n"
    "xgboost.train({}, xgboost.DMatrix(numpy.eye(2), label=[0, 1]), 1)",
    "pyannote-audio": "from pyannote.audio import Audio\n"
    "Audio(8000)({'waveform': with_torch().ones(1, 160), 'sample_rate': 16000})\n"
    "importlib.util.find_spec('torchcodec') and read_audio()",
    "insightface": "import insightface.app; with_onnxruntime()",
    "f5-tts": "import f5_tts.model; with_torch()\n"
    "importlib.util.find_spec('torchcodec') and read_audio()",
    "docling": "import docling.document_converter; with_torch(); tiny_bert()",
    # unsloth refuses to be imported without a GPU, so what it stands on is tried.
    "unsloth": "t = with_torch(); import peft, trl, bitsandbytes, xformers.ops\n"
    "tiny_bert()(t.ones(1, 2, dtype=t.long))",
    "torchao": "import torchao.quantization; with_torch()",
}
