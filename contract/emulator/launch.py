"""An entry that is loaded, and the state that each launch of it starts from."""

import ctypes
import math
import operator
import threading
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import addresses
from .addresses import CONST, LOCAL, PARAM, SHARED
from .codegen.kernel import Translation
from .codegen.listing import Listing
from .instructions.special_functions import ENTRIES, load_table
from .llvm.jit import Cache, compile_routine, load
from .llvm.native import routine
from .llvm.structs import fields, pack_record, size_of
from .messages import Events
from .places import Places
from .results import ChosenBlocks, GlobalBuffer, LaunchResult, Reach, host_address
from .runtime.grid import WORKSPACE_BYTES, run_grid
from .runtime.state import LANES, ONE_BY_ONE, GlobalRegion, LaunchState, Segment, SiteReach, SparseRegion, Stop
from .variables import DYNAMIC_SHARED, RESERVED_SHARED, aligned

Dimensions = tuple[int, int, int]

DEFAULT_MAX_STEPS = 2_000_000_000
_RUN_GRID = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_ON_EVENT = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)
_REGION_BYTES = size_of(GlobalRegion)
_MAX_PRINTS = 10_000
_MAX_THREADS, _MAX_SHARED_BYTES, _MAX_CLUSTER = 1024, 1 << 19, 16


class LaunchSettings(NamedTuple):
    schedule: int
    stray_byte: int
    shared_byte: int
    watch_shared: bool
    max_steps: int
    chosen: ChosenBlocks | None
    cluster: Dimensions | None


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.memory = np.zeros(WORKSPACE_BYTES, np.uint8)
        self.address = host_address(self.memory)


_WORKSPACE = _Workspace()


def _start_of(memory: "array[int]") -> int:
    return memory.buffer_info()[0]


class LoadedKernel:
    def __init__(self, translation: Translation, cache: Cache | None) -> None:
        self.translation, self.listing, self.layout = translation, translation.listing, translation.layout
        self.steps, self.literal_rows = np.array(translation.steps, np.int64), array("B", translation.literal_rows)
        for code, gaps in translation.codes.items():
            self.steps[gaps] = load(code)
        self.first_step = host_address(self.steps)
        self.run_grid = _RUN_GRID(load(compile_routine(routine(run_grid), cache)))
        used = self.listing.tables
        self.tables = array("q", [host_address(load_table(name)) if name in used else 0 for name in ENTRIES])
        self.stops = array("q")
        for stop in self.listing.stops:
            handler = load(stop.handler) if stop.handler else 0
            self.stops += pack_record(Stop, kind=stop.kind, handler=handler, variant=stop.variant)

    def launch(
        self,
        grid: Dimensions,
        block: Dimensions,
        dynamic_bytes: int,
        arguments: Sequence[bytes],
        buffers: Sequence[GlobalBuffer | None],
        settings: LaunchSettings,
    ) -> LaunchResult:
        layout, threads = self.layout, math.prod(block)
        if min(*grid, *block, dynamic_bytes + 1) < 1 or threads > _MAX_THREADS or dynamic_bytes > _MAX_SHARED_BYTES:
            raise ValueError(f"no GPU launches grid {grid}, block {block} with {dynamic_bytes} shared bytes")
        cluster = settings.cluster or (1, 1, 1)
        if not 0 < math.prod(cluster) <= _MAX_CLUSTER or any(map(operator.mod, grid, cluster)):
            raise ValueError(f"no GPU launches grid {grid} in clusters of {cluster}")
        named, written, one_by_one = self._regions(buffers), set[int](), False
        while True:
            sparse = {region: _SparseTable(each, self.listing) for region, each in named.items() if each.is_sparse}
            regions = _region_table(named, sparse, written)
            events = Events(self.listing, Places(layout, named))
            machine, reached = self._run(grid, block, dynamic_bytes, arguments, regions, events, settings, one_by_one)
            state = LaunchState(_start_of(machine))
            if not state.rerun:
                break
            # See `lane_conflicts`. The buffers are as they were before the launch.
            one_by_one = state.rerun == ONE_BY_ONE
            written = {each for each in named if GlobalRegion(_start_of(regions) + each * _REGION_BYTES).is_written}
        reaches = tuple(reach for table in sparse.values() for reach in table.reaches())
        faults, printed = events.outcome()
        return LaunchResult(faults, state.steps, printed, reached, reaches, state.blocks_run, one_by_one)

    def _run(
        self,
        grid: Dimensions,
        block: Dimensions,
        dynamic_bytes: int,
        arguments: Sequence[bytes],
        regions: "array[int]",
        events: Events,
        settings: LaunchSettings,
        one_by_one: bool,
    ) -> tuple["array[int]", bytes]:
        """Returns the LaunchState as it ends, and which basic blocks were reached."""
        layout, threads, cluster = self.layout, math.prod(block), settings.cluster or (1, 1, 1)
        packed = self._pack(arguments)
        reached, chosen = array("B", bytes(len(self.listing.lines))), settings.chosen
        segments = self._segment_table(dynamic_bytes, settings.watch_shared)
        # The orders of lanes and warps, the stand-in for stray accesses, and the faults' counts and sites.
        scratch = array("B", bytes(8 * LANES + 48 + len(self.listing.sites)))
        on_event = _ON_EVENT(events.handle)
        machine = pack_record(
            LaunchState,
            code=self.first_step,
            stops=_start_of(self.stops),
            tables=_start_of(self.tables),
            on_event=ctypes.c_void_p.from_buffer(on_event).value or 0,
            fuel=min(settings.max_steps, 1 << 62),
            max_steps=min(settings.max_steps, 1 << 62),
            schedule=settings.schedule if settings.schedule in (0, 1) else 2,
            random=settings.schedule * 0x9E3779B97F4A7C15 % (1 << 63),
            stray_byte=settings.stray_byte & 0xFF,
            shared_byte=settings.shared_byte & 0xFF,
            watch_shared=int(settings.watch_shared),
            regions=_start_of(regions),
            region_mask=len(regions) * 8 // _REGION_BYTES - 1,
            segments=_start_of(segments),
            segment_count=len(layout.segments),
            arguments=_start_of(packed),
            grid_x=grid[0],
            grid_y=grid[1],
            grid_z=grid[2],
            block_x=block[0],
            block_y=block[1],
            block_z=block[2],
            cluster_x=cluster[0],
            cluster_y=cluster[1],
            cluster_z=cluster[2],
            cluster_size=math.prod(cluster),
            has_clusters=int(settings.cluster is not None),
            is_async=int(self.listing.is_async),
            is_compact=int(layout.is_compact),
            exchange_rows=self.listing.exchange_rows,
            register_bytes=self.translation.register_bytes,
            literal_rows=_start_of(self.literal_rows),
            literal_bytes=len(self.literal_rows),
            one_by_one=int(one_by_one),
            workspace=_WORKSPACE.address,
            thread_count=threads,
            cluster_warps=math.prod(cluster) * -(-threads // LANES),
            warp_count=-(-threads // LANES),
            thread_bytes=layout.ends[LOCAL],
            local_offset=layout.local_offset,
            shared_bytes=layout.ends[SHARED] + aligned(dynamic_bytes),
            dynamic_bytes=dynamic_bytes,
            lane_order=_start_of(scratch),
            warp_order=_start_of(scratch) + 4 * LANES,
            stray=_start_of(scratch) + 8 * LANES,
            fault_counts=_start_of(scratch) + 8 * LANES + 32,
            faulted_sites=_start_of(scratch) + 8 * LANES + 48,
            prints_left=_MAX_PRINTS,
            reached=_start_of(reached),
            chosen=host_address(chosen.numbers) if chosen else 0,
            chosen_count=len(chosen.numbers) if chosen else 0,
            chosen_steps=chosen.steps if chosen else 0,
        )
        self.run_grid(_start_of(machine))
        return machine, reached.tobytes()

    def _regions(self, buffers: Sequence[GlobalBuffer | None]) -> dict[int, GlobalBuffer]:
        variables = self.layout.module_variables
        named = {addresses.buffer_region(index): buffer for index, buffer in enumerate(buffers) if buffer}
        for index, variable in enumerate(variables.globals):
            if variable in variables.memory:
                named[addresses.variable_region(index)] = GlobalBuffer(variable.name, variables.memory[variable])
        return named

    def _segment_table(self, dynamic_bytes: int, watch_shared: bool) -> "array[int]":
        layout, table = self.layout, array("q")
        for number, variable in enumerate(layout.segments):
            if variable is DYNAMIC_SHARED:
                space, size, offset = SHARED, dynamic_bytes, layout.ends[SHARED]
            elif variable in layout.module_variables.memory:
                space, size, offset = CONST, variable.size, host_address(layout.module_variables.memory[variable])
            elif variable in layout.offsets:
                space, size, offset = layout.space_of(variable), variable.size, layout.offsets[variable]
            else:
                space = size = offset = 0
            start, is_watched = layout.start_of(number), watch_shared and variable is not RESERVED_SHARED
            table += pack_record(Segment, space=space, start=start, size=size, offset=offset, is_watched=is_watched)
        return table

    def _pack(self, arguments: Sequence[bytes]) -> "array[int]":
        packed = bytearray(self.layout.ends[PARAM])
        for parameter, argument in zip(self.layout.parameters, arguments, strict=True):
            if len(argument) != parameter.size:
                raise ValueError(f"`{parameter.name}` takes {parameter.size} bytes, not {len(argument)}")
            offset = self.layout.offsets[parameter]
            packed[offset : offset + parameter.size] = argument
        return array("B", packed)


class _SparseTable:
    """A SparseRegion, with a SiteReach for each site."""

    def __init__(self, buffer: GlobalBuffer, listing: Listing) -> None:
        self._buffer, self._listing = buffer, listing
        self._sites = np.zeros((len(listing.sites), len(fields(SiteReach))), np.int64)
        self.record = pack_record(SparseRegion, size=buffer.memory.nbytes, sites=host_address(self._sites))

    def reaches(self) -> Iterator[Reach]:
        for site, (end, blocks, _) in enumerate(self._sites.tolist()):
            if blocks:
                source = self._listing.sites[site].location.source
                yield Reach(self._buffer.name, self._buffer.memory.nbytes, site, source, end, blocks)


def _region_table(named: dict[int, GlobalBuffer], sparse: dict[int, _SparseTable], written: set[int]) -> "array[int]":
    """Records of type GlobalRegion. Their number is a power of two, so that a mask keeps any index inside."""
    table = array("q", bytes(_REGION_BYTES << max(named, default=0).bit_length()))
    for region, buffer in named.items():
        memory = buffer.memory
        if not (memory.flags.c_contiguous and memory.flags.writeable):
            raise ValueError(f"the memory of `{buffer.name}` must be contiguous and writable")
        size, record = (0, _start_of(sparse[region].record)) if buffer.is_sparse else (memory.nbytes, 0)
        first = region * _REGION_BYTES // 8
        values = (addresses.region_start(region), size, host_address(memory), record, region in written)
        table[first : first + len(values)] = array("q", values)
    return table
