//! Votes, shuffles, matches and reductions among a warp's lanes.

use cupria_ptx::{ShuffleMode, VoteMode};

use super::{Executor, Pause};
use crate::arithmetic::atomic;
use crate::interpreter::code::{Collective, Kind, Op};
use crate::interpreter::fault::{FaultKind, Outcome};
use crate::interpreter::registers::{Banks, LANES, Row, each, first, lanes_where, row_of};
use crate::interpreter::warp::State;

/// What lanes bring to a collective.
struct Offers {
    /// The live lanes that each lane's mask names.
    members: Row<u32>,
    values: Row<u64>,
}

impl Offers {
    fn read(banks: &Banks, op: &Op, lanes: u32, live: u32) -> Self {
        let masks = if op.inputs[0].is_present() { banks.row(op.inputs[0]) } else { [lanes.into(); LANES] };
        Self { members: row_of(|lane| masks[lane] as u32 & live), values: banks.row(op.inputs[1]) }
    }

    fn deliver(&self, collective: Collective, banks: &Banks, op: &Op, lanes: u32) {
        let (Self { members, values }, [result, flag, ..]) = (self, op.outputs);
        match collective {
            Collective::Sync => {}
            Collective::Vote(mode) => {
                let ayes = lanes_where(|lane| values[lane] & 1 != 0);
                banks.set_each(result, lanes, |lane| {
                    let (group, ballot) = (members[lane], members[lane] & ayes);
                    match mode {
                        VoteMode::All => (ballot == group).into(),
                        VoteMode::Any => (ballot != 0).into(),
                        VoteMode::Uniform => (ballot == 0 || ballot == group).into(),
                        VoteMode::Ballot => ballot.into(),
                    }
                });
            }
            Collective::Shuffle(mode) => {
                let sources = shuffle_sources(mode, banks, op);
                banks.set_each(result, lanes, |lane| values[sources[lane].map_or(lane, usize::from)]);
                banks.set_each(flag, lanes, |lane| sources[lane].is_some().into());
            }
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

/// The lane that each lane reads, if it is in range.
pub(super) fn shuffle_sources(mode: ShuffleMode, banks: &Banks, op: &Op) -> Row<Option<u8>> {
    let (selectors, bounds) = (banks.row(op.inputs[2]), banks.row(op.inputs[3]));
    row_of(|index| {
        let (lane, selector) = (index as i32, selectors[index] as i32 & 31);
        let (clamp, segment) = (bounds[index] as i32 & 31, bounds[index] as i32 >> 8 & 31);
        let limit = lane & segment | clamp & !segment;
        let source = match mode {
            ShuffleMode::Up => lane - selector,
            ShuffleMode::Down => lane + selector,
            ShuffleMode::Butterfly => lane ^ selector,
            ShuffleMode::Index => lane & segment | selector & !segment,
        };
        let is_in_range = if mode == ShuffleMode::Up { source >= limit } else { source <= limit };
        is_in_range.then_some(source as u8)
    })
}

impl Executor<'_> {
    pub(super) fn collective(
        &mut self,
        op: &Op,
        collective: Collective,
        lanes: u32,
    ) -> Outcome<Option<Pause>> {
        let offers = Offers::read(&self.banks, op, lanes, self.warp.live);
        if self.grid.launch.check_races
            && let Some(lane) = each(lanes).find(|&lane| offers.members[lane] >> lane & 1 == 0)
        {
            let mask = self.banks.get(op.inputs[0], lane);
            let what = format!("lane {lane} runs a warp instruction whose mask {mask:#010x} leaves it out");
            return Err(self.fault(FaultKind::IllegalInstruction, lane, what));
        }
        if lanes != self.warp.live && each(lanes).any(|lane| offers.members[lane] & !lanes != 0) {
            self.narrow_to(lanes);
            return Ok(Some(Pause::Park(State::AtCollective)));
        }
        offers.deliver(collective, &self.banks, op, lanes);
        self.order_accesses(&offers, lanes);
        Ok(None)
    }

    /// Completes the collectives whose lanes have all arrived, even by different instructions.
    pub(super) fn complete_collectives(&mut self) {
        let waiting = self.warp.paths.iter().filter(|path| path.state == State::AtCollective);
        let waiting: Vec<_> = waiting.map(|path| (path.frame, path.lanes)).collect();
        let mut offers = Offers { members: [0; LANES], values: [0; LANES] };
        let mut kinds = [None; LANES];
        for &(frame, lanes) in &waiting {
            let op = self.op_at(&frame);
            let Kind::Collective(collective) = op.kind else { continue };
            let own = Offers::read(&self.banks_of(frame), op, lanes, self.warp.live);
            for lane in each(lanes) {
                (offers.members[lane], offers.values[lane]) = (own.members[lane], own.values[lane]);
                kinds[lane] = Some(collective);
            }
        }
        let members = &offers.members;
        let agree =
            |lane: usize, other: usize| kinds[other] == kinds[lane] && members[other] == members[lane];
        let ready =
            lanes_where(|lane| kinds[lane].is_some() && each(members[lane]).all(|other| agree(lane, other)));
        for &(frame, lanes) in &waiting {
            if let Some(collective) = kinds[first(lanes)] {
                offers.deliver(collective, &self.banks_of(frame), self.op_at(&frame), lanes & ready);
            }
        }
        self.order_accesses(&offers, ready);
        self.warp.release(ready);
    }

    fn order_accesses(&mut self, offers: &Offers, mut lanes: u32) {
        let Some(races) = &mut self.block.races else { return };
        while lanes != 0 {
            let group = offers.members[first(lanes)] | 1 << first(lanes);
            races.synchronise(&each(group).map(|lane| self.warp.index * LANES + lane).collect::<Vec<_>>());
            lanes &= !group;
        }
    }
}
