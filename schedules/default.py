"""`auto`: a schedule for any computation, from its structure alone."""

import math
from contextlib import suppress
from typing import Any

from schedules import contraction, maps, ordered, reductions, tiling
from schedules.contraction import Contraction
from schedules.nesting import Nest, Site, box_at, long_loops, recomputation
from schedules.prefetching import Prefetcher
from schedules.preparation import Prepared, prepare
from schedules.structure import Work
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Var
from tedsl.target import Target, parse_target

_MOST_RECOMPUTATION = 1.15
_PARALLEL_WORK = 100_000  # Simple operations, some microseconds' worth.
_TASK_WORK = 500
_ENOUGH_TASKS = 32
_ENOUGH_SYMBOLIC_TASKS = 8  # Fusing symbolic loops is slow to compile.
_DEEPEST_PATH = 24


def auto(outputs: Any, target: Any = "llvm") -> te.Schedule:
    """A fast schedule for these tensors on a target. It can be printed, and edited further.

    >>> import schedules, topi
    >>> from tedsl import te
    >>> s = schedules.auto(topi.nn.softmax(te.placeholder((64, 1000), name="x")))
    >>> "vectorize" in s.as_python()
    True
    """
    cpu, s = parse_target(target), te.create_schedule(outputs)
    prepared = prepare(s, cpu)
    for work in prepared.works:
        if work.inlined:
            work.stage.compute_inline()
    _Planner(s, prepared, cpu).run()
    return s


class _Planner:
    """Goes from readers to producers. Each stage is placed, and then arranges its own loops."""

    def __init__(self, s: te.Schedule, prepared: Prepared, cpu: Target) -> None:
        self.s, self.cpu, self.last_axes, self.staged = s, cpu, prepared.packed, prepared.tiles
        self.bands = prepared.bands
        self.works = works = [work for work in prepared.works if not work.inlined]
        self.products = {w: found for w in works if (found := contraction.as_contraction(w, cpu))}
        self.nests: dict[Work, Nest] = {}
        self.tiles: dict[Work, Site] = {}
        """For each product with a tail, the site of one register tile."""
        self.producers: dict[Work, list[Work]] = {work: [] for work in works}
        for work in works:
            for reader in work.readers:
                self.producers[reader].append(work)

    def run(self) -> None:
        load: dict[Work, float] = {}
        for work in self.works:
            path = self._place(work)
            hosts = any(
                not p.is_output and p.definition.kind == "compute" for p in self.producers[work]
            )
            nest = self.nests[work] = Nest(work, path, hosts)
            self._arrange(nest)
            root = path[0].host if path else work
            load[root] = load.get(root, 0) + work.iterations * (work.cost + len(work.loads))
        prefetcher = Prefetcher(self.nests, self.cpu)
        prefetcher.next_rows(self.last_axes)
        for nest in self.nests.values():
            prefetcher.next_bands(nest)
        for work, product in self.products.items():
            host = self.tiles[work].host if work in self.tiles else work
            prefetcher.next_panels(self.nests[host], product)
            prefetcher.next_steps(self.nests[work], product)
        for work, operations in load.items():
            operations /= self.nests[work].rounds
            if operations >= _PARALLEL_WORK:
                self._parallelize(self.nests[work], operations)

    def _place(self, work: Work) -> list[Site]:
        """Attach a stage at the deepest site, around all its readers, that wastes little work."""
        if work.is_output or work.scan or not work.readers or work.definition.kind != "compute":
            return []
        if work.tensor in self.bands or (work.reduce and self._tail(work)):
            return []
        paths = [self.nests[reader].path + self.nests[reader].sites for reader in work.readers]
        path: list[Site] = []
        for sites in zip(*paths, strict=False):
            if len(set(sites)) > 1 or len(path) == _DEEPEST_PATH:
                break
            box_at(sites[0], work)
            path.append(sites[0])
        while path:
            site = path[-1]
            if (
                site is self.tiles.get(work)
                or work.tensor in self.staged
                or self._suits(site, work)
            ):
                # A reader may need it outside the site too, as for the bounds of a reduction.
                with suppress(ScheduleError):
                    work.stage.compute_at(site.host.stage, site.loop.axis)
                    site.guests.append(work)
                    break
            path.pop()
        return path

    def _suits(self, site: Site, work: Work) -> bool:
        box = box_at(site, work)
        if recomputation(site, work) > _MOST_RECOMPUTATION or (
            site.repeats <= 1 and not site.loop.static
        ):
            return False
        if any(box[axis] != (0, work.extents[axis] - 1) for axis in work.cases):
            return False
        if work in self.products:
            return contraction.suits(self.products[work], box, self.cpu)
        if work.reduce and reductions.along_reduction(work, self.cpu):
            return True
        # Its own vectors need a run of elements, and a long reduction across rows a long run.
        last = self.last_axes.get(work.tensor) or next(reversed(work.long_axes), None)
        if (
            last is None
            or site.host in self.products
            or work.iterations * 16 < site.host.iterations
        ):
            return True
        run = 256 if work.depth > 64 else self.cpu.lanes(work.dtype)
        return box[last][1] - box[last][0] + 1 >= min(run, work.extents[last])

    def _arrange(self, nest: Nest) -> None:
        work, cpu = nest.work, self.cpu
        if work.definition.kind != "compute":
            free = [axis.span.var for axis in self.s.dependences(work.tensor).free]
            ordered.schedule_ordered(nest, cpu, free)
        elif work.tensor in self.staged and nest.path:
            maps.schedule_tile(nest)
        elif product := self.products.get(work):
            if nest.path and nest.path[-1] is self.tiles.get(work):
                tiling.tile_inner_loops(nest, product)
            else:
                tiling.tile_outer_loops(nest, product, {v: v for v in work.spans}, cpu)
        elif not nest.path and (tail := self._tail(work)):
            tiling.tile_outer_loops(nest, *tail, cpu)
            self.tiles[tail[0].work] = nest.sites[-1]
        elif work.reduce:
            reductions.schedule_reduction(nest, cpu)
        else:
            maps.schedule_map(nest, cpu, self.last_axes.get(work.tensor))

    def _tail(self, work: Work) -> tuple[Contraction, dict[Var, Var]] | None:
        """The largest product whose elements this stage only finishes."""
        products = [self.products[p] for p in self.producers[work] if p in self.products]
        for product in sorted(products, key=lambda each: -each.work.depth):
            roles = contraction.tail_roles(work, product)
            if roles and work.tensor not in self.last_axes:
                return product, roles
        return None

    def _parallelize(self, nest: Nest, operations: float) -> None:
        """Share out the outermost loop, fused with the next while there may be too few tasks."""
        used = {site.loop for site in nest.sites if site.guests} | nest.prefetching
        time = nest.axes[0].origin if nest.work.scan else None
        long = [loop for loop in long_loops(nest.outer) if loop.origin is not time]
        chosen = long[:1]
        for loop in long[1:]:
            tasks = math.prod(each.extent for each in chosen if each.static)
            symbolic = sum(not each.static for each in (*chosen, loop))
            enough = _ENOUGH_TASKS if all(x.static for x in long) else _ENOUGH_SYMBOLIC_TASKS
            if tasks >= enough or symbolic > 2:
                break
            if chosen[-1] not in used and loop.even and chosen[-1].even:
                if operations / math.prod(each.extent for each in (*chosen, loop)) < _TASK_WORK:
                    break
                chosen.append(loop)
            elif (
                tasks < 4 <= loop.extent
                and operations / math.prod(each.extent for each in chosen) >= _PARALLEL_WORK
            ):
                chosen, operations = [loop], operations / math.prod(each.extent for each in chosen)
            else:
                break
        if chosen:
            loops = nest.outer[nest.outer.index(chosen[0]) : nest.outer.index(chosen[-1]) + 1]
            with suppress(ScheduleError):
                nest.stage.parallel(nest.fuse(loops).axis)
