"""The greatest size of an exported file."""

from uqjax.errors import InputError

# ONNX is a protocol buffer and JAX's format is a flatbuffer. Both end at 2 GiB, and this leaves
# room for the program beside its arrays.
MAX_BYTES = 2**31 - 2**25


def check_size(num_bytes: int) -> None:
    if num_bytes > MAX_BYTES:
        raise InputError(
            f"The weights and the drawn noise take at least {num_bytes / 2**30:.2f} GiB, and an "
            "exported file must stay under 2 GiB. Lower num_samples, or export a model with fewer "
            "members or a smaller head."
        )
