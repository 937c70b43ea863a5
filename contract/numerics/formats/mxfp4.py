"""MXFP4 as checkpoints hold it: e2m1 codes, and an e8m0 scale for each 32."""

from .blocks import CheckpointNames, SeparateScales
from .scalars import E2M1, E8M0

MXFP4 = SeparateScales(
    "mxfp4",
    32,
    E2M1.table,
    E2M1,
    E8M0,
    headroom=12.0,  # kernels often double e2m1 to make it an integer
    flushable_step=2.0**-125,  # and halve the scale
    levels=96,
    stored_scale_types=("u8", "e8m0"),
    checkpoints=(
        CheckpointNames("_blocks", "_scales"),  # gpt-oss in transformers
        CheckpointNames(".blocks", ".scales"),  # gpt-oss as OpenAI names it
        CheckpointNames(".weight_packed", ".weight_scale"),  # compressed-tensors
    ),
)
