//! `CopyOptions` and `copy_batch`, and the reading of any batch's arguments.

use cupria::{CopyOptions, SourceOrder, Transfer};
use cupria_py_interpreter::cell::Open;
use pyo3::exceptions::{PyAttributeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySequence, PyString};

use super::managed::{self, accept_location};
use super::{Buffer, Parts};
use crate::argument;
use crate::error::{detached, expected};
use crate::foreign::torch::copy::{CheckedCopy, may_concern_buffers};
use crate::options::{Choices, Field, Initial, Options, OptionsClass};
use crate::stream;

const ENUMS: &str = "cupria.core.utils._enums";

static SOURCE_ORDER: Choices<SourceOrder> = Choices::new(
    ENUMS,
    "MemcpySrcAccessOrder",
    &[
        ("stream", SourceOrder::Stream),
        ("during_api_call", SourceOrder::DuringCall),
        ("any", SourceOrder::Any),
    ],
);
static OVERLAP: Choices<bool> =
    Choices::new(ENUMS, "MemcpyOverlapMode", &[("default", false), ("prefer_overlap_with_compute", true)]);

static COPY_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core.utils",
    "CopyOptions",
    "Hints for a copy: when its source may be read, where managed or pageable ends of it are likely to be, and \
     whether it should leave the multiprocessors to kernels.",
    &[
        Field::new("src_access_order", "MemcpySrcAccessOrder | str", Initial::Str("stream")),
        Field::new("src_location_hint", "Device | Host | None", Initial::None),
        Field::new("dst_location_hint", "Device | Host | None", Initial::None),
        Field::new("overlap_mode", "MemcpyOverlapMode | str", Initial::Str("default")),
    ],
)
.frozen()
.post_init(store_members);

fn store_members(options: &Options<'_>) -> PyResult<()> {
    SOURCE_ORDER.normalise(options, "src_access_order")?;
    OVERLAP.normalise(options, "overlap_mode")
}

pub(super) fn read_options(options: &Bound<'_, PyAny>) -> PyResult<CopyOptions> {
    let options = COPY_OPTIONS.coerce(options)?;
    let hint = |field| options.given(field)?.map(|hint| accept_location(field, &hint)).transpose();
    // SAFETY: as upstream has it, whoever names another order says that the source is ready.
    let ordered =
        unsafe { CopyOptions::default().with_source_order(SOURCE_ORDER.read(&options, "src_access_order")?) };
    Ok(ordered
        .with_hints(hint("src_location_hint")?, hint("dst_location_hint")?)
        .with_overlap(OVERLAP.read(&options, "overlap_mode")?))
}

fn items<'py>(name: &str, sequence: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    let is_sequence = sequence.cast::<PySequence>().is_ok() && !sequence.is_instance_of::<PyString>();
    is_sequence.then(|| argument::items(name, sequence)).transpose()
}

pub(super) fn buffers_of<'py>(name: &str, sequence: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, Buffer>>> {
    let items = items(name, sequence)?
        .ok_or_else(|| expected(&format!("a sequence of Buffers for {name}"), sequence))?;
    if items.is_empty() {
        return Err(PyValueError::new_err(format!("{name} is an empty sequence")));
    }
    let cast = |(index, item): (usize, Bound<'py, PyAny>)| {
        item.cast_into()
            .map_err(|error| expected(&format!("a Buffer for {name}[{index}]"), &error.into_inner()))
    };
    items.into_iter().enumerate().map(cast).collect()
}

pub(super) fn open_all<'a>(buffers: &'a [Bound<'_, Buffer>]) -> PyResult<Vec<Open<'a, Parts>>> {
    buffers.iter().map(|buffer| buffer.get().open(buffer.py())).collect()
}

fn check_length(name: &str, length: usize, count: usize) -> PyResult<()> {
    if length == count {
        return Ok(());
    }
    Err(PyValueError::new_err(format!("{name} length {length} does not match the batch's length {count}")))
}

/// Reads an argument that gives one value for the whole batch, or a sequence with one for each entry.
pub(super) fn one_or_each<T: Clone>(
    name: &str,
    argument: &Bound<'_, PyAny>,
    count: usize,
    read: fn(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let Some(items) = items(name, argument)? else { return Ok(vec![read(argument)?; count]) };
    check_length(name, items.len(), count)?;
    items.iter().map(read).collect()
}

/// Enqueues a copy from each of `srcs` to its partner in `dsts`, in one driver call and in no order among them.
///
/// `options` is one CopyOptions for all, or a sequence with one for each.
#[crate::pyfunction]
#[pyo3(signature = (stream, srcs, dsts, *, options=None))]
fn copy_batch(
    stream: &Bound<'_, PyAny>,
    srcs: &Bound<'_, PyAny>,
    dsts: &Bound<'_, PyAny>,
    options: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    let py = stream.py();
    let sources = buffers_of("srcs", srcs)?;
    let destinations = buffers_of("dsts", dsts)?;
    check_length("dsts", destinations.len(), sources.len())?;
    let options = match options {
        Some(options) => one_or_each("options", options, sources.len(), read_options)?,
        None => vec![CopyOptions::default(); sources.len()],
    };
    destinations.iter().try_for_each(|buffer| crate::tuning::watch::before_write(buffer))?;
    let open_sources = open_all(&sources)?;
    let open_destinations = open_all(&destinations)?;
    let transfers: Vec<_> = (open_sources.iter().zip(&open_destinations).zip(options))
        .map(|((from, to), options)| Transfer { source: &from.buffer, destination: &to.buffer, options })
        .collect();
    let stream = &*stream::accept(stream)?;
    let pairs = sources.iter().zip(&destinations).filter(|_| may_concern_buffers());
    let checked = pairs.map(|(from, to)| CheckedCopy::new(from, to)).collect::<PyResult<Vec<_>>>()?;
    detached(py, || stream.copy_batch(&transfers))?;
    checked.into_iter().try_for_each(|copy| copy.note_enqueued(stream))
}

/// What `cupria.core.utils` has of batches, but for the enums.
pub fn batch_members(py: Python<'_>) -> PyResult<[Bound<'_, PyAny>; 5]> {
    Ok([
        COPY_OPTIONS.type_object(py)?.into_any(),
        wrap_pyfunction!(copy_batch, py)?.into_any(),
        wrap_pyfunction!(managed::discard_batch, py)?.into_any(),
        wrap_pyfunction!(managed::discard_prefetch_batch, py)?.into_any(),
        wrap_pyfunction!(managed::prefetch_batch, py)?.into_any(),
    ])
}

/// Lists the enums in a module, which makes them on first use: that imports `enum`.
pub fn add_copy_enums(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    #[crate::pyfunction]
    fn __getattr__<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        if name == SOURCE_ORDER.class || name == OVERLAP.class {
            return py.import(ENUMS)?.getattr(name);
        }
        Err(PyAttributeError::new_err(format!("module 'cupria.core.utils' has no attribute '{name}'")))
    }
    namespace.set_item("__getattr__", wrap_pyfunction!(__getattr__, namespace.py())?)?;
    namespace
        .as_any()
        .get_item("__all__")?
        .call_method1("extend", ([OVERLAP.class, SOURCE_ORDER.class],))
        .map(drop)
}
