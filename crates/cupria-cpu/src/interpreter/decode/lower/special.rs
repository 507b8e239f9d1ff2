//! Special registers, most of which are rows of a launch's, block's or warp's bank.

use cupria_ptx::{Register, Special};

use super::{Lowering, Value};
use crate::interpreter::MULTIPROCESSORS;
use crate::interpreter::address::{RESERVED_ADDRESS, RESERVED_BYTES};
use crate::interpreter::code::{Kind, WARP_INDEX_ROW, block_rows, launch_rows};
use crate::interpreter::registers::{Bank, Reg, row_of};

const WARPS_ON_A_MULTIPROCESSOR: u64 = 64;

impl Lowering<'_, '_> {
    pub(super) fn special(&mut self, to: Register, special: Special) {
        let launch = |row: usize| Value::Row(Reg::narrow(Bank::Launch, row));
        let block = |row: usize| Value::Row(Reg::narrow(Bank::Block, row));
        self.needs.reads_cluster |=
            matches!(special, Special::ClusterIndex(_) | Special::IndexInCluster(_) | Special::RankInCluster);
        let mut by_lane =
            |value: fn(u32) -> u32| Value::Row(self.decoder.pattern(row_of(|lane| value(lane as u32))));
        let axis = |axis: u8| usize::from(axis.min(2));
        let value = match special {
            Special::ThreadIndex(at) => Value::Row(Reg::narrow(Bank::Warp, axis(at))),
            Special::BlockIndex(at) => block(block_rows::INDEX + axis(at)),
            Special::BlockSize(at) => launch(launch_rows::BLOCK_SIZE + axis(at)),
            Special::GridSize(at) => launch(launch_rows::GRID_SIZE + axis(at)),
            Special::ClusterIndex(at) => block(block_rows::CLUSTER_INDEX + axis(at)),
            Special::IndexInCluster(at) => block(block_rows::INDEX_IN_CLUSTER + axis(at)),
            Special::RankInCluster => block(block_rows::RANK),
            Special::ClusterCount(at) => launch(launch_rows::CLUSTER_COUNT + axis(at)),
            Special::ClusterSize(at) => launch(launch_rows::CLUSTER_SIZE + axis(at)),
            Special::BlocksInCluster => launch(launch_rows::BLOCKS_IN_CLUSTER),
            Special::IsExplicitCluster => launch(launch_rows::IS_EXPLICIT_CLUSTER),
            Special::WarpId => Value::Row(WARP_INDEX_ROW),
            Special::WarpCount => Value::Constant(WARPS_ON_A_MULTIPROCESSOR),
            Special::SmId => block(block_rows::MULTIPROCESSOR),
            Special::SmCount => Value::Constant(MULTIPROCESSORS.into()),
            Special::GridId => launch(launch_rows::GRID_ID),
            Special::LaneId => by_lane(|lane| lane),
            Special::LaneMaskEq => by_lane(|lane| 1 << lane),
            Special::LaneMaskLt => by_lane(|lane| !(!0 << lane)),
            Special::LaneMaskLe => by_lane(|lane| !(!1 << lane)),
            Special::LaneMaskGe => by_lane(|lane| !0 << lane),
            Special::LaneMaskGt => by_lane(|lane| !1 << lane),
            Special::Environment(1) => launch(launch_rows::WORKSPACE_HIGH),
            Special::Environment(2) => launch(launch_rows::WORKSPACE_LOW),
            Special::Environment(_) => Value::Constant(0),
            Special::DynamicSharedSize => launch(launch_rows::DYNAMIC_SHARED),
            Special::TotalSharedSize => launch(launch_rows::TOTAL_SHARED),
            Special::ReservedSharedOffset(_) | Special::ReservedSharedBegin | Special::ReservedSharedEnd => {
                self.needs.reserved_shared = true;
                let offset = if special == Special::ReservedSharedEnd { RESERVED_BYTES } else { 0 };
                Value::Constant((RESERVED_ADDRESS + offset).into())
            }
            Special::Clock | Special::ClockHigh | Special::GlobalTimer | Special::GlobalTimerHigh => {
                let is_global = matches!(special, Special::GlobalTimer | Special::GlobalTimerHigh);
                let shift = if matches!(special, Special::Clock | Special::GlobalTimer) { 0 } else { 32 };
                return self.emit(Kind::Time { is_global, shift }, &[self.register(to)], &[]);
            }
        };
        self.copy(to, value);
    }
}
