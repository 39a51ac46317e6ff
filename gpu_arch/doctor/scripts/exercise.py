"""Imports torch and runs an operation on each GPU, and announces each step before it."""

import json
import os


def _tell(**fields: object) -> None:
    print("\ngpu-arch " + json.dumps(fields), flush=True)


def _exercise() -> None:
    _tell(step="importing torch")
    try:
        import torch  # type: ignore[import-not-found,unused-ignore]
    except Exception as error:
        return _tell(end="import-failed", error=type(error).__name__ + ": " + str(error))
    _tell(step="starting CUDA")
    try:
        torch.cuda.init()
        count = torch.cuda.device_count()
    except Exception as error:
        return _tell(end="no-cuda", error=str(error))
    for index in range(count):
        _tell(step="running an operation on GPU " + str(index))
        try:
            total = (torch.ones(4, device="cuda:" + str(index)) * 2).sum().item()
            _tell(gpu=index, error="" if total == 8 else "2 + 2 + 2 + 2 came to " + str(total))
        except Exception as error:
            _tell(gpu=index, error=str(error) or type(error).__name__)
    return _tell(end="ran" if count else "no-cuda", error="" if count else "torch sees no GPU")


_exercise()
os._exit(0)  # shutting CUDA down can hang
