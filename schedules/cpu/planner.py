"""The default schedule for a CPU. From readers to producers, each stage gets a site and loops."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from schedules import accuracy
from schedules.arithmetic import Tile
from schedules.cpu import followers, orders, streaming
from schedules.cpu.candidates import Candidate
from schedules.cpu.followers import Roles
from schedules.cpu.placement import Placement, place
from schedules.cpu.prefetching import prefetch
from schedules.cpu.preparation import Chooser, Preparation
from schedules.cpu.threads import parallelize
from schedules.features import Features
from schedules.locality import Locality
from schedules.nests import LoopNest
from schedules.plans import Plan, take_steps
from schedules.sites import LoopLevel, common_sites, sites_of
from schedules.stages import StageInfo
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Buffer
from tedsl.lang.definition import buffers_read
from tedsl.target import Target

_DEEPEST_PATH = 24
_LARGEST_GROUP = 8  # Of siblings. More would be more streams than a core can follow.


def schedule(s: te.Schedule, target: Target, choose: Chooser) -> te.Schedule:
    return _Planner(Preparation(s, target, choose)).run()


class _Planner:
    def __init__(self, prepared: Preparation) -> None:
        self.prepared, self.s = prepared, prepared.s
        self.plans: dict[StageInfo, Plan] = {}
        self._tiles: dict[StageInfo, Candidate] = {}
        """The products that are computed a tile at a time, for their tails."""
        self._group: list[Plan] = []
        """The stages that share the last pass that was planned at the root."""

    def run(self) -> te.Schedule:
        for stage in self.prepared.stages:
            if stage.inlined:
                self.s[stage.tensor].compute_inline()
        for stage in self.prepared.in_planning_order():
            if not stage.inlined and not self.prepared.is_follower(stage):
                plan = self.plans[stage] = self._plan(self.prepared.features(stage))
                if terms := accuracy.terms_in_a_row(plan):
                    self.s[stage.tensor].sum_in_blocks(terms)
        plans = list(self.plans.values())
        prefetch(plans, self.prepared.packed)
        parallelize(plans)
        take_steps(self.s, plans)
        return self.s

    def _plan(self, features: Features) -> Plan:
        stage = features.stage
        if not stage.is_compute:
            return self._ordered(features)
        if stage.tensor in self.prepared.squares or stage in self._tiles:
            return self._one_tile(features)
        candidates, sites = self.prepared.candidates(stage), self._sites(stage)
        if host := self.prepared.blocks.get(stage.buffers[0]):
            return self._in_stream(features, candidates[0], host)
        if tail := self._tail(features):
            product, chosen, roles = tail
            worked = partial(followers.leader_box, roles=roles, leader=product.stage)
            locality = Locality(stage, product.stage, worked, self.plans, features.target)
            at, _ = place([] if features.steps else sites, product, [chosen], locality)
            nest = followers.tail_nest(features, at.box, roles, product, chosen)
            self._tiles[product.stage] = chosen
            return self._planned(features, at, nest, candidates[0], roles)
        locality = Locality(stage, stage, lambda box: box, self.plans, features.target)
        at, candidate = place(sites, features, candidates, locality)
        if not at.path and (sibling := self._sibling(features, candidate)):
            return sibling
        plan = self._planned(features, at, candidate.nest(features, at.box), candidate)
        if not at.path and not stage.in_scan and not features.staged:
            self._group = [plan]
        return plan

    def _planned(
        self,
        features: Features,
        at: Placement,
        nest: LoopNest,
        candidate: Candidate,
        roles: Roles | None = None,
    ) -> Plan:
        stage = features.stage
        roles = roles or {var: var for var in stage.spans}
        if at.path:
            at.path[-1].nest.pin(at.path[-1].loop, at.store.loop if at.store else None)
        sites = sites_of(stage, nest, at.path, roles) if stage.has_producers else []
        return Plan(features, nest, roles, candidate.cycles, at.path, sites, at.store)

    def _sites(self, stage: StageInfo) -> list[LoopLevel]:
        """Those around all readers of a stage."""
        if not stage.is_movable or not stage.readers or stage.tensor in self.prepared.bands:
            return []
        if self.prepared.candidates(stage)[0].order is streaming.in_blocks:
            return []
        paths = []
        for reader in stage.readers:
            if reader not in self.plans:
                return []
            plan, fills = self.plans[reader], buffers_read(*reader.definition.fills)
            if stage.in_scan and not reader.in_scan:
                return []
            paths.append(
                [*plan.path, *(plan.sites if set(fills).isdisjoint(stage.buffers) else ())]
            )
        return common_sites(paths)[:_DEEPEST_PATH]

    def _ordered(self, features: Features) -> Plan:
        """The best candidate that can be proved, or else the loops as they are written."""
        at = Placement([], features.stage.box)
        for candidate in self.prepared.candidates(features.stage):
            plan = self._planned(features, at, candidate.nest(features, at.box), candidate)
            with suppress(ScheduleError):
                plan.arrange(trial := self.s.copy())
                self.s = trial
                return plan
        return self._planned(features, at, LoopNest(features, at.box, Tile()), candidate)

    def _one_tile(self, features: Features) -> Plan:
        """A stage that is computed for each tile of its reader, and stays in registers."""
        stage, reader = features.stage, self.plans[features.stage.readers[0]]
        path = [*reader.path, *reader.sites]
        for site in path:
            site.boxes[stage] = site.box_of(stage)
        at = Placement(path, path[-1].boxes[stage] if path else stage.box)
        if stage in self._tiles:
            candidate = self._tiles[stage]
        else:
            extents = features.extents_in(at.box)
            *rows, last = [var for var in features.axes if extents[var] > 1] or features.axes
            tile = Tile(last, extents[last], tuple((var, extents[var]) for var in rows))
            candidate = Candidate(tile, orders.along_rows, cycles=stage.elements / tile.width)
        nest = candidate.unordered(
            features, at.box, is_one_tile=stage in self._tiles and bool(path)
        )
        orders.one_tile(nest)
        return self._planned(features, at, nest, candidate)

    def _in_stream(self, features: Features, candidate: Candidate, host: Buffer) -> Plan:
        path = next(plan.sites for x, plan in self.plans.items() if host in x.buffers)
        for site in path:
            for reader in features.stage.readers:
                if roles := self.s[reader.tensor]._stage.follows:
                    box = {roles.get(var, var): x for var, x in site.boxes[site.host].items()}
                    site.boxes[reader] = {**reader.box, **box}
            site.boxes[features.stage] = site.box_of(features.stage)
        at = Placement(path, path[-1].boxes[features.stage])
        return self._planned(features, at, candidate.nest(features, at.box), candidate)

    def _tail(self, features: Features) -> tuple[Features, Candidate, Roles] | None:
        """The largest product whose tiles this stage only finishes."""
        if features.stage.tensor in self.prepared.packed or features.staged:
            return None
        prepared, found = self.prepared, []
        for producer in features.stage.producers:
            if producer.is_movable and producer.reduce and producer.tensor not in prepared.bands:
                product = prepared.features(producer)
                chosen = followers.tiled(prepared.candidates(producer))
                if chosen and (roles := followers.tail_roles(features, product, chosen)):
                    found.append((product, chosen, roles))
        return max(found, key=lambda each: each[1].cycles, default=None)

    def _sibling(self, features: Features, candidate: Candidate) -> Plan | None:
        stage, group = features.stage, self._group
        if not 0 < len(group) < _LARGEST_GROUP or stage.in_scan or features.staged:
            return None
        # A reader outside the group runs after it, unless it was planned later.
        order = list(self.plans)
        members = [plan.stage for plan in group]
        later = order[order.index(members[0]) :]
        if any(x not in members and (x in later or x not in order) for x in stage.readers):
            return None
        leader, others = group[0], [(plan.features, plan.roles) for plan in group]
        if not (roles := followers.sibling_roles(features, candidate, others, leader.nest)):
            return None
        for site in leader.sites:
            site.boxes[stage] = {var: site.boxes[leader.stage][role] for var, role in roles.items()}
        assert leader.nest.inner_site
        leader.nest.pin(leader.nest.inner_site)
        group.append(
            Plan(features, leader.nest, roles, candidate.cycles, [], leader.sites, leader=leader)
        )
        return group[-1]
