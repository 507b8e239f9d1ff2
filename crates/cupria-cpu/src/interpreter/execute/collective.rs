//! Votes, shuffles, matches and reductions among a warp's lanes.

use cupria_ptx::{ShuffleMode, VoteMode};

use super::undefined::key;
use super::{Executor, Pause};
use crate::arithmetic::atomic;
use crate::interpreter::checks::{Cause, Origin, Origins};
use crate::interpreter::code::{Collective, Kind, Op};
use crate::interpreter::fault::Outcome;
use crate::interpreter::registers::{ALL_LANES, Banks, LANES, Row, each, first, lanes_where, row_of};
use crate::interpreter::vector::accelerated;
use crate::interpreter::warp::{Frame, State};

/// What lanes bring to a collective.
struct Offers {
    /// The live lanes that each lane's mask names.
    members: Row<u32>,
    values: Row<u64>,
}

fn tally(mode: VoteMode, group: u32, ayes: u32) -> u32 {
    let ballot = group & ayes;
    match mode {
        VoteMode::All => (ballot == group).into(),
        VoteMode::Any => (ballot != 0).into(),
        VoteMode::Uniform => (ballot == 0 || ballot == group).into(),
        VoteMode::Ballot => ballot,
    }
}

impl Offers {
    fn read(banks: &Banks, op: &Op, lanes: u32, live: u32) -> Self {
        let masks = if op.inputs[0].is_present() { banks.words(op.inputs[0]) } else { [lanes; LANES] };
        Self { members: row_of(|lane| masks[lane] & live), values: banks.row(op.inputs[1]) }
    }

    fn deliver(&self, collective: Collective, banks: &Banks, op: &Op, lanes: u32) {
        let (Self { members, values }, [result, flag, ..]) = (self, op.outputs);
        match collective {
            Collective::Sync => {}
            Collective::Elect => {
                banks.set_each(result, lanes, |lane| first(members[lane]) as u64);
                banks.set_each(flag, lanes, |lane| (first(members[lane]) == lane).into());
            }
            Collective::Vote(mode) => {
                let ayes = lanes_where(|lane| values[lane] & 1 != 0);
                banks.set_each(result, lanes, |lane| tally(mode, members[lane], ayes).into());
            }
            Collective::Shuffle(mode) => shuffle(mode, banks, op, lanes, &values.map(|value| value as u32)),
            Collective::Match { all, ty } => {
                for lane in each(lanes) {
                    let same =
                        members[lane] & lanes_where(|other| ty.extend(values[other] ^ values[lane]) == 0);
                    let is_unanimous = same == members[lane];
                    banks.set(result, lane, if all && !is_unanimous { 0 } else { same.into() });
                    banks.set(flag, lane, is_unanimous.into());
                }
            }
            Collective::Reduce(operation, ty) => {
                let mut last = (0, 0);
                banks.set_each(result, lanes, |lane| {
                    if last.0 != members[lane] {
                        let inputs = each(members[lane]).map(|member| values[member]);
                        last = (
                            members[lane],
                            inputs.reduce(|a, b| atomic(operation, ty, a, b, 0)).unwrap_or(0),
                        );
                    }
                    last.1
                });
            }
        }
    }
}

/// The lane that each lane reads, with `OUT_OF_RANGE` added where that is itself for want of another.
#[inline(always)]
fn shuffle_sources(mode: ShuffleMode, banks: &Banks, op: &Op) -> Row<u32> {
    let selectors = banks.words(op.inputs[2]);
    let bounds = banks.words(op.inputs[3]);
    macro_rules! sources {
        (|$lane:ident, $selector:ident, $segment:ident| $source:expr, $within:tt) => {
            row_of(|index| {
                let ($lane, $selector) = (index as i32, selectors[index] as i32 & 31);
                let (clamp, $segment) = (bounds[index] as i32 & 31, bounds[index] as i32 >> 8 & 31);
                let source = $source;
                if source $within ($lane & $segment | clamp & !$segment) { source as u32 } else { index as u32 | OUT_OF_RANGE }
            })
        };
    }
    match mode {
        ShuffleMode::Up => sources!(|lane, selector, segment| lane - selector, >=),
        ShuffleMode::Down => sources!(|lane, selector, segment| lane + selector, <=),
        ShuffleMode::Butterfly => sources!(|lane, selector, segment| lane ^ selector, <=),
        ShuffleMode::Index => sources!(|lane, selector, segment| lane & segment | selector & !segment, <=),
    }
}

const OUT_OF_RANGE: u32 = LANES as u32;

#[inline(always)]
fn shuffle(mode: ShuffleMode, banks: &Banks, op: &Op, lanes: u32, values: &Row<u32>) {
    let sources = shuffle_sources(mode, banks, op);
    banks.set_words(op.outputs[0], lanes, &row_of(|lane| values[sources[lane] as usize % LANES]));
    if op.outputs[1].is_present() {
        banks.set_bits(op.outputs[1], lanes, lanes_where(|lane| sources[lane] & OUT_OF_RANGE == 0));
    }
}

impl Executor<'_> {
    #[inline]
    pub(super) fn collective(
        &mut self,
        op: &Op,
        collective: Collective,
        lanes: u32,
    ) -> Outcome<Option<Pause>> {
        let banks = self.banks;
        let is_full = lanes == ALL_LANES
            && banks.words(op.inputs[0]).into_iter().fold(ALL_LANES, |all, mask| all & mask) == ALL_LANES;
        match collective {
            _ if !is_full || !self.warp.undefined.is_empty() => {
                return self.collective_in_general(op, collective, lanes);
            }
            Collective::Sync => {}
            Collective::Shuffle(mode) => accelerated(
                #[inline(always)]
                || shuffle(mode, &banks, op, ALL_LANES, &banks.words(op.inputs[1])),
            ),
            Collective::Vote(mode) => match (mode, tally(mode, lanes, banks.mask(op.inputs[1]))) {
                (VoteMode::Ballot, ballot) => banks.set_words(op.outputs[0], lanes, &[ballot; LANES]),
                (_, verdict) => banks.set_bits(op.outputs[0], lanes, verdict.wrapping_neg()),
            },
            _ => return self.collective_in_general(op, collective, lanes),
        }
        self.synchronise(lanes, |order, agent| order.sync_warp(agent, collective == Collective::Sync));
        Ok(None)
    }

    #[inline(never)]
    fn collective_in_general(
        &mut self,
        op: &Op,
        collective: Collective,
        lanes: u32,
    ) -> Outcome<Option<Pause>> {
        let offers = Offers::read(&self.banks, op, lanes, self.warp.live);
        if self.is_checked()
            && let Some(lane) = each(lanes).find(|&lane| offers.members[lane] >> lane & 1 == 0)
        {
            self.report_stray_lane(lane, self.banks.get(op.inputs[0], lane))?;
        }
        if lanes != self.warp.live && each(lanes).any(|lane| offers.members[lane] & !lanes != 0) {
            self.narrow_to(lanes);
            return Ok(Some(Pause::Park(State::AtCollective)));
        }
        let origins = self.origins(op.inputs[1]).copied();
        self.follow_values(self.path.frame, collective, &offers, origins.as_ref(), lanes);
        offers.deliver(collective, &self.banks, op, lanes);
        self.order_accesses(&offers, lanes, |_| collective);
        Ok(None)
    }

    /// Completes the collectives whose lanes have all arrived, even by different instructions.
    pub(super) fn complete_collectives(&mut self) {
        let waiting = self.warp.paths.iter().filter(|path| path.state == State::AtCollective);
        let waiting: Vec<_> = waiting.map(|path| (path.frame, path.lanes)).collect();
        let mut offers = Offers { members: [0; LANES], values: [0; LANES] };
        let (mut kinds, mut origins) = ([None; LANES], None::<Origins>);
        for &(frame, lanes) in &waiting {
            let op = self.op_at(&frame);
            let Kind::Collective(collective) = op.kind else { continue };
            let own = Offers::read(&self.banks_of(frame), op, lanes, self.warp.live);
            let undefined = key(&frame, op.inputs[1]).and_then(|key| self.warp.undefined.row(key));
            for lane in each(lanes) {
                (offers.members[lane], offers.values[lane]) = (own.members[lane], own.values[lane]);
                kinds[lane] = Some(collective);
                undefined.inspect(|row| origins.get_or_insert_default()[lane] = row[lane]);
            }
        }
        let members = &offers.members;
        let agree =
            |lane: usize, other: usize| kinds[other] == kinds[lane] && members[other] == members[lane];
        let ready =
            lanes_where(|lane| kinds[lane].is_some() && each(members[lane]).all(|other| agree(lane, other)));
        for &(frame, lanes) in &waiting {
            if let Some(collective) = kinds[first(lanes)] {
                self.follow_values(frame, collective, &offers, origins.as_ref(), lanes & ready);
                offers.deliver(collective, &self.banks_of(frame), self.op_at(&frame), lanes & ready);
            }
        }
        self.order_accesses(&offers, ready, |lane| kinds[lane].unwrap_or(Collective::Sync));
        self.warp.release(ready);
    }

    /// Passes undefined values to the results, and makes one of what a shuffle takes from a lane that is not there.
    fn follow_values(
        &mut self,
        frame: Frame,
        collective: Collective,
        offers: &Offers,
        origins: Option<&Origins>,
        lanes: u32,
    ) {
        if !self.is_checked() {
            return;
        }
        let op = self.op_at(&frame);
        let origin_of = |lane: usize| origins.and_then(|row| row[lane]);
        let sources = match collective {
            Collective::Shuffle(mode) => Some(shuffle_sources(mode, &self.banks_of(frame), op)),
            _ => None,
        };
        let undefined = lanes_where(|lane| origin_of(lane).is_some());
        let place = self.place_of(op);
        let result = |lane: usize| {
            let group = offers.members[lane] | 1 << lane;
            let is_settled_by =
                |value: u64| each(group & !undefined).any(|other| offers.values[other] & 1 == value);
            match (collective, sources.as_ref().map(|sources| sources[lane] as usize % LANES)) {
                (_, Some(source)) if group >> source & 1 == 0 => {
                    Some(Origin::new(place, Cause::Shuffle(source as u8), (place, lane)))
                }
                (_, Some(source)) => origin_of(source),
                _ if group & undefined == 0 => None,
                (Collective::Vote(VoteMode::Any), _) if is_settled_by(1) => None,
                (Collective::Vote(VoteMode::All), _) if is_settled_by(0) => None,
                _ => origin_of(first(group & undefined)).map(|origin| Origin {
                    bits: if collective == Collective::Vote(VoteMode::Ballot) {
                        (group & undefined).into()
                    } else {
                        !0
                    },
                    ..Origin::new(origin.place, origin.cause, (place, origin.unknown))
                }),
            }
        };
        for (index, key) in
            op.outputs.iter().enumerate().filter_map(|(index, &reg)| Some((index, key(&frame, reg)?)))
        {
            self.warp
                .undefined
                .set(key, lanes, |lane| if index == 1 && sources.is_some() { None } else { result(lane) });
        }
    }

    fn order_accesses(&mut self, offers: &Offers, mut lanes: u32, kind_of: impl Fn(usize) -> Collective) {
        while lanes != 0 && self.is_checked() {
            let group = offers.members[first(lanes)] | 1 << first(lanes);
            let kind = kind_of(first(lanes));
            self.synchronise(group, |order, agent| order.sync_warp(agent, kind == Collective::Sync));
            lanes &= !group;
        }
    }
}
