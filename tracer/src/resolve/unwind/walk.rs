//! Walks one user stack from leaf to root: by tables where there are any, else by machine code, else by frame
//! pointers; and past the end of the copy, by the chain that the kernel walked.

use std::os::unix::fs::FileExt;

use super::arch::Arch;
use super::machine::{Pc, Registers, Stack};
use super::rules::{CODE_WINDOW, Rule, Rules};
use super::x86_scan::Shape;
use crate::model::Cut;
use crate::resolve::process::{Code, Layout};

const MAX_FRAMES: usize = 4096;
/// A frame pointer further than this from the stack pointer is some other value.
const MAX_FRAME_BYTES: u64 = 64 << 20;

pub struct Walk<'a> {
    pub arch: &'static Arch,
    pub rules: &'a mut Rules,
    pub layout: &'a Layout,
    pub registers: Registers,
    pub stack: Stack<'a>,
    /// The user part of the kernel's chain.
    pub chain: &'a [u64],
}

/// How a frame was left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Left {
    ByCall,
    ByFramePointer,
    BySignal,
    Root,
}

impl Walk<'_> {
    /// Appends the frames, leaf first, and says why if they stop short of the root.
    pub fn run(mut self, leaf: u64, frames: &mut Vec<Pc>) -> Option<Cut> {
        let (arch, first_fp, first) = (self.arch, self.registers.get(self.arch.fp), frames.len());
        let (mut pc, mut left, mut sp) = (Pc::exact(leaf), Left::BySignal, self.stack.start);
        frames.push(pc);
        let Some(mut code) = self.layout.code.entry(leaf) else { return Some(Cut::BadFrame) };
        let mut callee_code = None;
        while frames.len() - first < MAX_FRAMES {
            let fp = self.registers.get(arch.fp);
            left = match self.step(code.1, pc, sp, left, callee_code) {
                Ok(Left::Root) => return None,
                Ok(left) => left,
                Err(Cut::CopyTooSmall) => return self.follow_chain(pc, first_fp.zip(fp), frames),
                Err(cut) => return Some(cut),
            };
            let is_signal = left == Left::BySignal;
            let interrupted = self.registers.get(arch.pc).filter(|_| is_signal);
            let Some(address) = interrupted.or(self.registers.get(arch.return_register())) else {
                return Some(Cut::NoUnwindInfo);
            };
            if is_signal {
                // The handler returns to the trampoline's first instruction, which no call precedes.
                frames.last_mut().into_iter().for_each(|frame| frame.is_return = false);
            } else {
                // Only a frame that was interrupted can be empty. A signal handler may have a stack of its own.
                let caller_sp = self.registers.get(arch.sp);
                if caller_sp.is_some_and(|caller| caller < sp || (caller == sp && pc.is_return)) {
                    return Some(Cut::BadFrame);
                }
                arch.link.inspect(|&link| self.registers.set(link, None));
            }
            sp = self.registers.get(arch.sp).or(fp).unwrap_or(sp);
            pc = Pc { address: address & arch.address_mask, is_return: !is_signal };
            self.registers.set(arch.pc, Some(pc.address));
            callee_code = Some(code.1);
            if !code.0.contains(&pc.instruction()) {
                code = match self.layout.code.entry(pc.instruction()) {
                    Some(code) => code,
                    None if left == Left::ByFramePointer => return Some(Cut::NoUnwindInfo),
                    None => return Some(Cut::BadFrame),
                };
            }
            frames.push(pc);
        }
        Some(Cut::TooDeep)
    }

    /// Turns the registers into those of the caller. `sp` is at most the frame's stack pointer.
    #[inline]
    fn step(
        &mut self,
        code: &Code,
        pc: Pc,
        sp: u64,
        callee: Left,
        callee_code: Option<&Code>,
    ) -> Result<Left, Cut> {
        let shape = match code {
            Code::File(file) => match self.rules.get(file, pc) {
                Rule::Root => return Ok(Left::Root),
                Rule::Table(row) => {
                    row.apply(self.arch, &mut self.registers, self.stack)?;
                    return Ok(if row.is_signal { Left::BySignal } else { Left::ByCall });
                }
                &Rule::Scanned(shape) => Some(shape),
                // Stubs that end in a computed jump, as an interpreter's do, often have no frame.
                Rule::Unknown => self.is_just_called(pc, sp).then_some(JUST_CALLED),
            },
            Code::Generated if self.is_python_trampoline(pc, sp, callee_code) => Some(PYTHON_TRAMPOLINE),
            Code::Generated => self.generated_shape(pc, sp),
        };
        if let Some(Shape::Frameless { return_address, saved_fp }) = shape {
            let slot = sp.wrapping_add_signed(return_address.into());
            let address = self.stack.read(slot)?;
            if self.is_return_address(address) {
                if let Some(offset) = saved_fp {
                    self.registers
                        .set(self.arch.fp, self.stack.read(sp.wrapping_add_signed(offset.into())).ok());
                }
                self.registers.set(self.arch.sp, Some(slot.wrapping_add(8)));
                self.registers.set(self.arch.pc, Some(address));
                return Ok(Left::ByCall);
            }
        }
        self.step_by_frame_pointer(sp, callee)
    }

    fn step_by_frame_pointer(&mut self, sp: u64, callee: Left) -> Result<Left, Cut> {
        let arch = self.arch;
        let fp = self.registers.get(arch.fp).ok_or(Cut::NoUnwindInfo)?;
        // Zero ends a chain of frame pointers. Found anywhere else, it is just a register's value.
        if fp == 0 && callee == Left::ByFramePointer {
            return Ok(Left::Root);
        }
        if fp.wrapping_sub(sp) > MAX_FRAME_BYTES || !fp.is_multiple_of(8) {
            return Err(Cut::NoUnwindInfo);
        }
        let (caller_fp, address) = (self.stack.read(fp)?, self.stack.read(fp.wrapping_add(8))?);
        self.registers.set(arch.fp, Some(caller_fp));
        self.registers.set(arch.return_register(), Some(address));
        // Where calls push nothing, the frame record can be anywhere in the frame.
        self.registers.set(arch.sp, arch.link.is_none().then_some(fp.wrapping_add(16)));
        Ok(Left::ByFramePointer)
    }

    fn is_return_address(&mut self, address: u64) -> bool {
        match self.layout.code.get(address.wrapping_sub(1)) {
            Some(Code::File(file)) => self.rules.is_return_address(file, address),
            Some(Code::Generated) => true,
            None => false,
        }
    }

    /// Whether an interrupted frame has a return address on top of its stack.
    fn is_just_called(&mut self, pc: Pc, sp: u64) -> bool {
        !pc.is_return
            && self.arch.link.is_none()
            && self.stack.read(sp).is_ok_and(|it| self.is_return_address(it))
    }

    /// With `-X perf`, CPython calls itself through a stub for each Python function. In 3.12 and 3.13 for x86-64
    /// that pads the stack by a word and keeps no frame pointer.
    fn is_python_trampoline(&mut self, pc: Pc, sp: u64, callee: Option<&Code>) -> bool {
        let Some(Code::File(callee)) = callee else { return false };
        let caller = || self.layout.code.get(self.stack.read(sp.wrapping_add(8)).ok()?.wrapping_sub(1));
        callee.binary.is_python
            && self.arch.link.is_none()
            && self.registers.get(self.arch.fp) != Some(sp)
            && matches!(caller(), Some(Code::File(caller)) if caller.binary.serial == callee.binary.serial)
            && self.rules.may_end_python_trampoline(self.layout, pc.address)
    }

    /// Generated code keeps frame pointers, but not yet in a prologue and no longer in an epilogue.
    fn generated_shape(&mut self, pc: Pc, sp: u64) -> Option<Shape> {
        let scan = self.arch.scan.filter(|_| !pc.is_return)?;
        if self.stack.read(sp).ok() == self.registers.get(self.arch.fp) {
            return Some(Shape::Frameless { return_address: 8, saved_fp: None });
        }
        if !self.is_just_called(pc, sp) {
            return None;
        }
        // The address may also be left over from an earlier call, which only the code can tell.
        let memory = self.layout.memory();
        let read = |address| {
            let mut code = vec![0; CODE_WINDOW as usize];
            let len = memory.as_ref()?.read_at(&mut code, address).ok()?;
            code.truncate(len);
            Some(code)
        };
        scan(pc, &read).or((sp % 16 == 8).then_some(JUST_CALLED))
    }

    /// The copy ended in the frame at `pc`. The kernel's chain goes on from there if it passed through this
    /// frame, and is right for as long as each function keeps a frame pointer.
    fn follow_chain(&mut self, mut pc: Pc, fps: Option<(u64, u64)>, frames: &mut Vec<Pc>) -> Option<Cut> {
        let passed = fps.and_then(|(first, last)| {
            let visited = std::iter::successors(Some(first), |&fp| self.stack.read(fp).ok());
            visited.take(self.chain.len()).position(|fp| fp == last)
        });
        let mut callers = passed.map_or(&[][..], |passed| &self.chain[passed + 1..]).iter();
        loop {
            let keeps_frame_pointer = match self.layout.code.get(pc.instruction()) {
                Some(Code::File(file)) => match self.rules.get(file, pc) {
                    Rule::Root => return None,
                    Rule::Table(row) => row.frame_record(self.arch).is_some(),
                    Rule::Scanned(Shape::Frameless { return_address, saved_fp }) => {
                        pc.is_return && *saved_fp == Some(return_address - 8)
                    }
                    Rule::Scanned(Shape::Framed) | Rule::Unknown => true,
                },
                _ => true,
            };
            let caller = callers.next().map(|&address| Pc::returning_to(address & self.arch.address_mask));
            match caller.filter(|it| keeps_frame_pointer && self.layout.code.get(it.instruction()).is_some())
            {
                Some(caller) => pc = caller,
                None => return Some(Cut::CopyTooSmall),
            }
            frames.push(pc);
        }
    }
}

const JUST_CALLED: Shape = Shape::Frameless { return_address: 0, saved_fp: None };
const PYTHON_TRAMPOLINE: Shape = Shape::Frameless { return_address: 8, saved_fp: None };
