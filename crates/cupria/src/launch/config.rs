//! The shape of a launch.

use std::fmt;

use arrayvec::ArrayVec;
use cupria_sys::driver::{
    CUclusterSchedulingPolicy, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue,
    CUlaunchConfig, CUstream,
};

use crate::{Error, Result};

/// Extents in three dimensions. Made from a number, a pair or a triple; the missing ones are 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    /// The product of the extents.
    pub fn count(self) -> u128 {
        self.0.into_iter().map(u128::from).product()
    }
}

impl From<u32> for Dim3 {
    #[inline]
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dim3 {
    #[inline]
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    #[inline]
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self([x, y, z])
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(formatter, "({x}, {y}, {z})")
    }
}

/// How a cluster's blocks are placed on multiprocessors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClusterPolicy {
    /// The driver's choice.
    Default,
    /// Each on a different multiprocessor.
    Spread,
    /// Wherever there is room.
    LoadBalancing,
}

/// How many threads a launch has, and how they are scheduled.
///
/// ```
/// use cupria::LaunchConfig;
///
/// let tiles = LaunchConfig::new((64, 64), (16, 16)).with_shared_memory(2048);
/// assert_eq!(tiles.grid.count() * tiles.block.count(), 1 << 20);
/// assert_eq!(LaunchConfig::for_elements(1000), LaunchConfig::new(4, 256));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LaunchConfig {
    /// The number of blocks or, with a `cluster`, of clusters.
    pub grid: Dim3,
    /// The threads in a block.
    pub block: Dim3,
    /// The blocks in a cluster. Needs compute capability 9.0.
    pub cluster: Option<Dim3>,
    /// Dynamic shared memory for each block, in bytes. A kernel is opted in to any size the device allows.
    pub shared_memory: u32,
    /// Keep all blocks resident at once, so that the grid can synchronise.
    pub cooperative: bool,
    /// Let the kernel start as soon as the one before it signals, not when it ends.
    pub programmatic_stream_serialization: bool,
    /// Overrides the kernel's own policy.
    pub cluster_policy: Option<ClusterPolicy>,
    /// Lower numbers run first; 0 means the stream's priority.
    pub priority: i32,
}

/// Room for every attribute that a [`LaunchConfig`] can ask for.
pub(super) type Attributes = ArrayVec<CUlaunchAttribute, 5>;

impl LaunchConfig {
    pub(crate) fn with_shape_of(self, Self { grid, cluster, block, shared_memory, .. }: Self) -> Self {
        Self { grid, cluster, block, shared_memory, ..self }
    }

    /// A plain launch.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            cluster: None,
            shared_memory: 0,
            cooperative: false,
            programmatic_stream_serialization: false,
            cluster_policy: None,
            priority: 0,
        }
    }

    /// At least one thread for each of `count` elements, in blocks of 256. The kernel must check its index.
    #[inline]
    pub fn for_elements(count: usize) -> Self {
        Self::for_elements_in(count, 256)
    }

    #[inline]
    pub(crate) fn for_elements_in(count: usize, block: u32) -> Self {
        // A grid that saturates is past every device's limit, so the launch reports it.
        Self::new(u32::try_from(count.div_ceil(block as usize).max(1)).unwrap_or(u32::MAX), block)
    }

    /// Sets [`cluster`](Self::cluster), after which the grid counts clusters.
    ///
    /// ```
    /// let config = cupria::LaunchConfig::new(3, 128).with_cluster(2);
    /// assert_eq!(config.blocks()?, 6.into());
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn with_cluster(self, cluster: impl Into<Dim3>) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    /// Sets [`shared_memory`](Self::shared_memory).
    pub fn with_shared_memory(self, shared_memory: u32) -> Self {
        Self { shared_memory, ..self }
    }

    /// Sets [`cooperative`](Self::cooperative).
    pub fn with_cooperative(self, cooperative: bool) -> Self {
        Self { cooperative, ..self }
    }

    /// Sets [`priority`](Self::priority).
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// The grid in blocks, which is how the driver counts even with clusters.
    #[inline(always)]
    pub fn blocks(&self) -> Result<Dim3> {
        let Some(cluster) = self.cluster else { return Ok(self.grid) };
        match [0, 1, 2].map(|axis| self.grid.0[axis].checked_mul(cluster.0[axis])) {
            [Some(x), Some(y), Some(z)] => Ok(Dim3([x, y, z])),
            _ => Err(Error::invalid(format!("{} clusters of {cluster} blocks are too many", self.grid))),
        }
    }

    /// Writes the attributes that the launch needs.
    #[inline(never)]
    fn write_attributes(&self, attributes: &mut Attributes) {
        use CUlaunchAttributeID as Id;

        let mut add = |id, set: &dyn Fn(&mut CUlaunchAttributeValue)| {
            let mut attribute = CUlaunchAttribute { id, ..Default::default() };
            set(&mut attribute.value);
            attributes.push(attribute);
        };
        if let Some(Dim3([x, y, z])) = self.cluster {
            add(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &|value| {
                (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
            });
        }
        if self.cooperative {
            add(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &|value| value.cooperative = 1);
        }
        if self.programmatic_stream_serialization {
            add(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &|value| {
                value.programmaticStreamSerializationAllowed = 1;
            });
        }
        if let Some(policy) = self.cluster_policy {
            add(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, &|value| {
                value.clusterSchedulingPolicyPreference = policy.to_raw();
            });
        }
        if self.priority != 0 {
            add(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY, &|value| value.priority = self.priority);
        }
    }

    /// Whether it needs none of the driver's attributes.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.cluster.is_none()
            & !self.cooperative
            & !self.programmatic_stream_serialization
            & self.cluster_policy.is_none()
            & (self.priority == 0)
    }

    /// The driver's form, which points into `attributes`. That must be empty.
    #[inline(always)]
    pub(super) fn as_raw(&self, stream: CUstream, attributes: &mut Attributes) -> Result<CUlaunchConfig> {
        if !self.is_plain() {
            self.write_attributes(attributes);
        }
        let [x, y, z] = self.blocks()?.0;
        let [width, height, depth] = self.block.0;
        Ok(CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: width,
            blockDimY: height,
            blockDimZ: depth,
            sharedMemBytes: self.shared_memory,
            hStream: stream,
            attrs: if attributes.is_empty() { std::ptr::null_mut() } else { attributes.as_mut_ptr() },
            numAttrs: attributes.len() as u32,
        })
    }
}

impl ClusterPolicy {
    fn to_raw(self) -> CUclusterSchedulingPolicy {
        match self {
            Self::Default => CUclusterSchedulingPolicy::CU_CLUSTER_SCHEDULING_POLICY_DEFAULT,
            Self::Spread => CUclusterSchedulingPolicy::CU_CLUSTER_SCHEDULING_POLICY_SPREAD,
            Self::LoadBalancing => CUclusterSchedulingPolicy::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING,
        }
    }
}
