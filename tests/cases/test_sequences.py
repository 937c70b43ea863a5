"""Ragged tensors: their lengths, how a launch gets them, and mistakes in declaring them."""

import numpy as np
import pytest
import yaml

from contract.cases.inputs import InputMaker
from contract.cases.key_cases import equal_weight_cases, with_every_length
from contract.cases.lengths import row_lengths
from contract.cases.pieces import inputs_of, pieces_of, plans
from contract.cases.shapes import Shapes
from contract.cases.storing import IN_ORDER, Storage
from contract.errors import NoVerdict
from contract.spec.dump import kernel_fields
from contract.spec.load import load_contract
from tests.support import write_project

PAGED = {"paged": "table", "page": 16}
PREFILL = {
    "inputs": {"q": "bf16[rows, queries, 2, 8]", "k": "bf16[rows, context, 1, 8]", "v": "e4m3[rows, context, 1, 8]"},
    "outputs": {"o": "bf16[rows, queries, 2, 8]"},
    "ragged": {"queries": "q_lens", "context": "kv_lens"},
    "require": "queries <= context",
    "layout": {"q": {"packed": "starts"}, "k": PAGED, "v": PAGED | {"stale": "finite"}},
    "chunks": {"along": "queries", "context": "context"},
    "launch": {"entry": "k", "grid": "q.shape[0]", "block": 1, "args": "table.shape[-1], k.shape[0], starts, q_lens"},
    "shapes": [{"rows": 3, "queries": 9, "context": 70}],
    "dims": {"queries": {"max": 40}, "context": {"tile": 128, "max": 600}},
}


def kernel_with(folder, **fields):
    return load_contract(write_project(folder, {"k": PREFILL | fields}) / "contract.yaml").sets["demo"].kernels["k"]


def made(kernel, case):
    return InputMaker(None).make(kernel, case)


def test_lengths_cover_the_edges_and_meet_the_requirement(tmp_path):
    kernel = kernel_with(tmp_path)
    shapes, seen = Shapes(kernel, 0), set()
    for case in [*shapes.everywhere, *with_every_length(shapes), shapes.with_rows(shapes.first, 1025)]:
        lengths = row_lengths(kernel, case)
        assert {name: (len(each), each.max()) for name, each in lengths.items()} == {
            name: (case.rows, case.dims[name]) for name in ("queries", "context")
        }
        assert ((lengths["queries"] >= 1) & (lengths["queries"] <= lengths["context"])).all()
        seen |= set(zip(lengths["queries"].tolist(), lengths["context"].tolist(), strict=True))
    assert {context for _, context in seen} >= {1, 15, 16, 17, 127, 128, 129, 600}
    assert any(queries == context > 1 for queries, context in seen) and any(q == 1 and c > 128 for q, c in seen)


def test_rows_are_empty_only_where_the_dim_allows_it(tmp_path):
    kernel = kernel_with(tmp_path, dims={"queries": {"min": 0, "step": 3}})
    shapes = Shapes(kernel, 0)
    lengths = np.concatenate([row_lengths(kernel, case)["queries"] for case in with_every_length(shapes)])
    assert set(lengths.tolist()) == {0, 3, 6, 9}
    assert min(case.dims["queries"] for case in shapes.everywhere) == 3


@pytest.mark.parametrize("scattering", [0, 1, IN_ORDER])
def test_a_pool_holds_each_row_where_its_table_says_and_stale_values_elsewhere(tmp_path, scattering):
    kernel = kernel_with(tmp_path)
    inputs = made(kernel, with_every_length(Shapes(kernel, 0))[0])
    storage = Storage(kernel, inputs.values, inputs.tensors, scattering)
    stored = {name: each.decode() for name, each in storage.inputs().items()}
    assert {name: each.shape for name, each in stored.items()} == {
        name: tensor.shape(storage.values) for name, tensor in kernel.stored.inputs.items()
    }
    for row, length in enumerate(stored["kv_lens"].astype(int)):
        one = inputs.take(slice(row, row + 1)).tensors
        pages, (start, end) = stored["table"][row].astype(int), stored["starts"][row : row + 2].astype(int)
        assert np.array_equal(stored["q"][start:end], one["q"].decode())
        keys, values = (stored[name][pages].reshape(-1, 1, 8) for name in "kv")
        assert np.array_equal(keys[:length], one["k"].decode()) and np.array_equal(values[:length], one["v"].decode())
        assert np.isnan(keys[length:]).all() and (values[length:] == 20).all()
    assert np.isfinite(stored["k"]).sum() == inputs.tensors["k"].decode().size
    assert (np.diff(stored["table"][:, 0]) > 0).all() == (scattering == IN_ORDER)


def test_shape_gives_the_stored_sizes(tmp_path):
    kernel = kernel_with(tmp_path, scratch={"parts": "f32[total, pages, o.shape[1]]"})
    inputs = made(kernel, Shapes(kernel, 0).first)
    values, lengths = Storage(kernel, inputs.values, inputs.tensors).values, inputs.batch.lengths
    total, pages = lengths["queries"].sum(), (-(-lengths["context"] // 16)).sum() + 3
    (launch,) = kernel.launch
    assert [each(values) for each in (*launch.grid, *launch.args[:2])] == [total, 5, pages]
    assert kernel.scratch["parts"].shape(values) == (total, pages, 9)
    assert launch.grid[0](inputs.values) == 3 * 9  # a dry run has no lengths


def test_every_key_of_the_longest_context_is_marked_in_some_row(tmp_path):
    kernel = kernel_with(tmp_path)
    case = next(
        each for each in equal_weight_cases(Shapes(kernel, 0)) if each.has_full_rows and each.dims["context"] == 600
    )
    tensors = made(kernel, case).tensors
    marks = tensors["v"].decode().reshape(case.rows, 600, 8) != 0
    assert marks.any(axis=(0, 2)).all() and marks.sum(axis=1).max() <= 18
    assert not tensors["q"].decode().any()


def test_a_long_prompt_is_left_to_a_gpu_although_its_tensors_are_small(tmp_path):
    reference = {"reference.py": "def scale(q, k, v):\n    return attention(q, k, v, 1)\n"}
    fields = PREFILL | {"dims": {}, "served": [{"rows": 3, "queries": 8192, "context": 8192}]}
    contract = load_contract(write_project(tmp_path, {"k": fields}, files=reference) / "contract.yaml")
    shapes = Shapes(contract.sets["demo"].kernels["k"], 0)
    longest = [case for case in [*shapes.edges, *equal_weight_cases(shapes)] if case.dims["context"] == 8192]
    assert {(case.dims["queries"], case.needs_gpu) for case in longest} == {(9, False), (8192, True)}


@pytest.mark.parametrize(("formula", "is_attention"), [("helper(q, k, v)", True), ("q * k * v", False)])
def test_a_reference_is_attention_only_if_it_reaches_that_call(tmp_path, formula, is_attention):
    text = f"def helper(*x):\n    return attention(*x, 1)\n\ndef scale(q, k, v):\n    return {formula}\n"
    tensors = {"inputs": dict.fromkeys("qkv", "f32[rows, n, 2, 8]"), "outputs": {"y": "f32[rows, n, 2, 8]"}}
    fields = tensors | {"launch": {"entry": "k", "grid": 1, "block": 1, "args": "y"}}
    contract = load_contract(write_project(tmp_path, {"k": fields}, files={"reference.py": text}) / "contract.yaml")
    assert bool(equal_weight_cases(Shapes(contract.sets["demo"].kernels["k"], 0))) == is_attention


def test_pieces_cover_each_sequence_and_see_the_context_up_to_their_end(tmp_path):
    kernel = kernel_with(tmp_path)
    whole = made(kernel, with_every_length(Shapes(kernel, 0))[0])
    found = plans(whole, kernel.chunks, np.random.default_rng(0))
    assert len(found) == 3
    for plan in found.values():
        done = np.zeros(whole.rows, int)
        for piece in pieces_of(plan):
            part, row = inputs_of(whole, kernel.chunks, piece), int(piece.rows[-1])
            assert (done[piece.rows] == piece.starts).all()
            done[piece.rows] = piece.ends
            mine, theirs = part.take(slice(part.rows - 1, part.rows)).tensors, whole.take(slice(row, row + 1)).tensors
            assert np.array_equal(mine["q"].decode(), theirs["q"].decode()[piece.starts[-1] : piece.ends[-1]])
            seen = theirs["k"].shape[0] - theirs["q"].shape[0] + piece.ends[-1]
            assert np.array_equal(mine["k"].decode(), theirs["k"].decode()[:seen])
        assert (done == whole.batch.lengths["queries"]).all()


def test_a_reproducers_contract_says_the_same(tmp_path):
    kernel = kernel_with(tmp_path)
    fields = kernel_fields(kernel, str)
    (tmp_path / "again.yaml").write_text(yaml.safe_dump({"version": 1, "sets": {"s": {"kernels": {"k": fields}}}}))
    again = load_contract(tmp_path / "again.yaml").sets["s"].kernels["k"]
    assert (again.ragged, again.layout, again.chunks, again.inputs) == (
        kernel.ragged,
        kernel.layout,
        kernel.chunks,
        kernel.inputs,
    )


INPUTS, LAYOUT = PREFILL["inputs"], PREFILL["layout"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ragged": {"contxt": "n"}}, "unknown dim 'contxt'"),
        ({"ragged": {"rows": "n"}}, "which is another dim"),
        ({"ragged": {"queries": "n", "context": "n"}}, "the lengths of two dims"),
        ({"ragged": {"queries": "q_lens", "context": "k"}}, "Kernelgate makes `k` itself"),
        ({"ragged": {"queries": "q_lens", "context": "table"}}, "Kernelgate makes `table` itself"),
        ({"inputs": INPUTS | {"k": "bf16[rows, 1, context, 8]"}}, "right after `rows`"),
        ({"inputs": INPUTS | {"k": "nvfp4[rows, context, 16]"}}, "needs a plain type"),
        ({"outputs": {"o": "f32[8]"}}, "needs `rows`"),
        ({"ragged": {"queries": "q_lens"}}, "with a `ragged` dim"),
        ({"layout": LAYOUT | {"k": {"paged": "table"}}}, "write both"),
        ({"layout": LAYOUT | {"k": PAGED | {"page": 32}}}, "`v` shares `table` with `k`"),
        ({"layout": LAYOUT | {"k": PAGED | {"packed": "s"}}}, "a packed tensor has no pages"),
        ({"layout": LAYOUT | {"k": PAGED | {"page": "context"}}}, "in `context`"),
        ({"layout": LAYOUT | dict.fromkeys("kv", PAGED | {"page": "2 - 2"})}, "a page has 0 positions"),
        ({"shapes": [{"rows": 3, "queries": 0, "context": 7}]}, "it cannot be 0"),
        ({"chunks": {"along": "steps"}}, "in `chunks`: unknown dim"),
        ({"chunks": {"along": "queries", "contxt": "context"}}, "unknown key 'contxt'"),
        ({"chunks": {"along": "context"}}, "nothing would be compared"),
        ({"chunks": {"along": "queries", "state": "k"}}, "both an input and an output"),
        ({"scratch": {"s": "f32[tabel.shape[0]]"}}, "unknown tensor 'tabel'"),
        ({"scratch": {"s": "f32[table.shape[2]]"}}, "stored with 2 dims"),
        ({"require": "k.shape[0] > 1"}, r"k.shape\[0\]"),
    ],
)
def test_a_mistake_is_named(tmp_path, fields, message):
    with pytest.raises(NoVerdict, match=message):
        kernel_with(tmp_path, **fields)
