//! Copying the stacks of a held process, with all that is needed to unwind them once it is gone.

use std::collections::{BTreeMap, HashSet};

use super::files::{CodeFile, CodeFiles};
use super::unwind::{self, Stack, Stuck};
use crate::counts::LoadKey;
use crate::format::{Flight, StackFrame};
use crate::image::HostModules;
use crate::process::{Address, StackReader, Standstill, Thread, budget, shortage};

const MAX_BYTES_A_THREAD: usize = 512 << 10;
const MAX_BYTES: usize = 8 << 20;
const BYTES_IN_A_SHORTAGE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Birth,
    Reading,
}

pub(crate) struct Stacks {
    moment: Moment,
    stacks: Vec<Stack>,
    is_partial: bool,
    /// The modules that the stacks point into, by the address of their first byte.
    modules: BTreeMap<Address, Module>,
}

struct Module {
    load: LoadKey,
    end: Address,
    /// None if it cannot be opened.
    file: Option<CodeFile>,
}

impl Stacks {
    /// What fails here costs no count, so it is no shortage.
    pub(crate) fn copy(
        moment: Moment,
        standstill: Standstill,
        (host, thread): (&HostModules, Thread),
        files: &CodeFiles,
    ) -> Self {
        let mut copied = Self {
            moment,
            stacks: Vec::new(),
            is_partial: standstill.is_partial,
            modules: BTreeMap::new(),
        };
        let mut room = match budget::allows(MAX_BYTES as u64) {
            true => MAX_BYTES,
            false => BYTES_IN_A_SHORTAGE,
        };
        shortage::ignored(|| {
            let reader = StackReader::new(thread);
            for registers in standstill.threads {
                let (bytes, is_whole) = reader.read(registers.stack, room.min(MAX_BYTES_A_THREAD));
                let stack = Stack {
                    registers,
                    bytes,
                    is_whole,
                };
                room -= stack.bytes.len();
                let words = stack.words_from(registers);
                for (module, address) in words.filter_map(|it| Some((host.at(it)?, it))) {
                    if module.file.has_code_at(address.linked(module.key.bias)) {
                        (copied
                            .modules
                            .entry(module.address_of(module.file.span.address)))
                        .or_insert_with(|| Module {
                            load: module.key,
                            end: module.address_of(module.file.span.end()),
                            file: files.open(module, thread),
                        });
                    }
                }
                copied.stacks.push(stack);
            }
        });
        copied
    }

    pub(crate) fn moment(&self) -> Moment {
        self.moment
    }

    fn module_at(&self, address: Address) -> Option<&Module> {
        let (_, module) = self.modules.range(..=address).next_back()?;
        (address < module.end).then_some(module)
    }

    /// What was in flight in each of `loads`, and its file if anything was.
    pub(crate) fn unwind(&self, loads: &[LoadKey]) -> Vec<(LoadKey, Flight, Option<CodeFile>)> {
        let module_at = |address| {
            let module = self.module_at(address)?;
            Some((module.load, module.file.as_ref()?))
        };
        let (mut frames, mut is_partial, mut doubted) =
            (Vec::new(), self.is_partial, HashSet::new());
        for stack in &self.stacks {
            match shortage::ignored(|| unwind::walk(stack, module_at, &mut frames)) {
                Ok(()) => {}
                // A module that the rest has no address in has no frame there.
                Err(Stuck::At(frame)) if stack.is_whole => {
                    doubted.extend(
                        stack
                            .words_from(frame)
                            .filter_map(|it| Some(self.module_at(it)?.load)),
                    );
                }
                Err(_) => is_partial = true,
            }
        }
        let is_birth = self.moment == Moment::Birth;
        let flight_of = |&load: &LoadKey| {
            let own = frames.iter().filter(|it| it.load == load);
            let own = own.map(|frame| StackFrame {
                address: frame.address,
                interrupted: frame.is_interrupted,
                born: is_birth.into(),
                stopped: (!is_birth).into(),
                source: Default::default(),
            });
            let is_partial = is_partial || doubted.contains(&load);
            let mut flight = Flight::default();
            flight.add(&Flight {
                frames: own.collect(),
                unseen_start: is_partial && is_birth,
                unseen_end: is_partial && !is_birth,
            });
            let module =
                (self.modules.values()).find(|it| it.load == load && !flight.frames.is_empty());
            (load, flight, module.and_then(|it| it.file.clone()))
        };
        loads.iter().map(flight_of).collect()
    }
}
