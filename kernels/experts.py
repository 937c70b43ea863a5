"""Launches the routed matmul: a plan that groups pairs by expert, then one kernel over the plan's items."""

from dataclasses import dataclass

import wgmma_form
from grids import cdiv
from weight_formats import Weights, bf16_weights, fp8_weights, nvfp4_weights

from contract import Module, Tensor

PLAN_THREADS = 256
ONE_BLOCK_PAIRS = 1024  # up to here, three more launches cost more than they save
CLEAR, COUNT, CLAIM, PLACE = range(4)


@dataclass(frozen=True)
class Form:
    """The constants of decode_form.cuh or prompt_form.cuh that size a launch."""

    name: str
    item_size: int
    threads: int
    weight_rows: int


FORMS = {
    "decode": Form("Decode", item_size=16, threads=128, weight_rows=64),
    "prompt": Form("Prompt", item_size=128, threads=128, weight_rows=128),
}


class Plan:
    """One routing, made once for any number of matmuls."""

    def __init__(
        self, module: Module, form: str, ids: Tensor, spans: Tensor, items: Tensor, item_count: Tensor
    ) -> None:
        self.module, self.form, self.items, self.item_count = module, FORMS[form], items, item_count
        rows, self.slots = ids.shape
        pairs, experts = rows * self.slots, spans.shape[0]
        self.pairs_per_expert = pairs // experts

        def run_passes(first: int, last: int, blocks: int) -> None:
            args = (ids, spans, items, item_count, pairs, experts, first, last)
            module.launch(f"plan_items<{self.form.item_size}>", grid=blocks, block=PLAN_THREADS, args=args)

        if pairs <= ONE_BLOCK_PAIRS:
            run_passes(CLEAR, PLACE, blocks=1)
        else:
            for step, tasks in ((CLEAR, experts), (COUNT, pairs), (CLAIM, experts), (PLACE, pairs)):
                run_passes(step, step, blocks=cdiv(tasks, PLAN_THREADS))

    def multiply(self, epilogue: str, w: Weights, x: Tensor, y: Tensor, skip: int = -1) -> None:
        """`x` is [rows, k], or [rows, slots, k] with a row for each pair."""
        k, pairs_per_row = x.shape[-1], self.slots if len(x.shape) == 2 else 1
        args = (*w.scales, x, y, self.items, self.item_count, w.height, k, pairs_per_row, skip)
        # Only the device knows the item count. Reading it back would stall the stream, so spare blocks return.
        items = self.items.shape[0]
        if self.form.name == "Prompt" and wgmma_form.suits(self.module, epilogue, w, k, self.pairs_per_expert):
            wgmma_form.launch(self.module, epilogue, w, k, items, args)
        else:
            entry, grid = f"multiply_items<{self.form.name}, {epilogue}>", items * cdiv(w.height, self.form.weight_rows)
            self.module.launch(entry, grid=grid, block=self.form.threads, args=(w.codes, *args))


def nvfp4(
    module: Module, x: Tensor, w: Tensor, ids: Tensor, y: Tensor,
    spans: Tensor, items: Tensor, item_count: Tensor, form: str, epilogue: str, skip: int,
) -> None:  # fmt: skip
    Plan(module, form, ids, spans, items, item_count).multiply(epilogue, nvfp4_weights(w), x, y, skip)


def fp8(
    module: Module, x: Tensor, w: Tensor, ids: Tensor, y: Tensor,
    spans: Tensor, items: Tensor, item_count: Tensor, form: str, epilogue: str, skip: int,
) -> None:  # fmt: skip
    Plan(module, form, ids, spans, items, item_count).multiply(epilogue, fp8_weights(w), x, y, skip)


def bf16(
    module: Module, x: Tensor, packed: Tensor, ids: Tensor, y: Tensor,
    spans: Tensor, items: Tensor, item_count: Tensor, form: str, epilogue: str, skip: int,
) -> None:  # fmt: skip
    Plan(module, form, ids, spans, items, item_count).multiply(epilogue, bf16_weights(packed), x, y, skip)
