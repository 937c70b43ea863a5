import cupy


def launch(x: cupy.ndarray) -> cupy.ndarray:
    return launch_without_maximum(x - x.max(-1, keepdims=True))


def launch_without_maximum(x: cupy.ndarray) -> cupy.ndarray:
    powers = cupy.exp(x)
    return powers / powers.sum(-1, keepdims=True)
