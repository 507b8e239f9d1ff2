//! What a journal must save before work whose arguments were stored earlier. Which of them it writes is no longer
//! known, so all are saved.

use super::Journal;
use crate::graph::Graph;
use crate::texture::{OpaqueArray, Surface};
use crate::track::Operand;
use crate::{PreparedLaunch, Result, SharedOwner};

impl Journal {
    /// Saves the buffers, the variables and the surfaces' arrays that `graph` uses. Returns the owners of all else, among which are
    /// other libraries' arrays.
    pub fn save_graph(&self, graph: &Graph) -> Result<Vec<SharedOwner>> {
        let (kernels, operands) = graph.kernels_and_operands();
        kernels.iter().try_for_each(|kernel| self.save_kernel(kernel))?;
        self.save_operands(&operands)
    }

    /// Like [`save_graph`](Self::save_graph).
    pub fn save_launch(&self, launch: &PreparedLaunch<()>) -> Result<Vec<SharedOwner>> {
        self.save_kernel(launch.kernel())?;
        self.save_operands(launch.operands())
    }

    /// Saves the array of a surface.
    pub fn save_surface(&self, surface: &Surface) -> Result<()> {
        self.save_operands(surface.operands()).map(drop)
    }

    fn save_operands(&self, operands: &[Operand]) -> Result<Vec<SharedOwner>> {
        let mut owners = Vec::new();
        for operand in operands {
            match operand {
                Operand::Buffer(buffer) => self.save_buffer(buffer)?,
                Operand::Object(object) => owners.extend_from_slice(object.owners()),
                Operand::Array(array, _) => owners.push(array.clone()),
                Operand::Producer(_) => {}
            }
        }
        let mut arrays = owners.iter().filter_map(|owner| owner.downcast_ref::<OpaqueArray>());
        arrays.try_for_each(|array| self.save_opaque(array))?;
        Ok(owners)
    }
}
