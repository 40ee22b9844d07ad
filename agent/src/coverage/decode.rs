//! The bytes of one function's mapping, which LLVM's CoverageMappingFormat page describes.

use super::decision::{Condition, Decision};
use super::function::{Expression, Function, FunctionId};
use super::input::MappingError::{self, Damaged};
use super::input::{Budget, Input};
use super::region::{Kind, Position, Region, Span, Term};

const GAP_FLAG: u32 = 1 << 31;
/// Far more than the largest amalgamated or generated source has.
const MAX_LINE: u32 = 1 << 24;

/// A decision whose conditions are still being looked for.
struct OpenDecision {
    span: Span,
    bitmap_index: u32,
    conditions: Vec<Option<Condition>>,
}

struct Decoder<'a> {
    input: Input<'a>,
    budget: &'a mut Budget,
    expressions: Vec<Expression>,
    regions: Vec<Region>,
    /// For each file.
    decisions: Vec<Vec<OpenDecision>>,
    /// With their ids.
    conditions: Vec<(usize, Condition)>,
    /// For each file, the index of the region that expands to it.
    expanders: Vec<Option<usize>>,
    first_regions: Vec<Option<usize>>,
}

/// `unit_files` are the files of its translation unit. None if the function has no source.
pub(super) fn decode_function(
    id: FunctionId,
    bytes: &[u8],
    unit_files: &[u32],
    budget: &mut Budget,
) -> Result<Option<Function>, MappingError> {
    let mut input = Input(bytes);
    let mut files = Vec::new();
    for _ in 0..input.length()? {
        let file = unit_files.get(input.number()? as usize);
        files.push(*file.ok_or(Damaged("a function names no known file"))?);
    }
    let unset = Expression {
        operands: [Term::Zero; 2],
        is_sum: false,
    };
    let mut decoder = Decoder {
        expressions: vec![unset; input.length()?],
        regions: Vec::new(),
        decisions: files.iter().map(|_| Vec::new()).collect(),
        conditions: Vec::new(),
        expanders: vec![None; files.len()],
        first_regions: vec![None; files.len()],
        input,
        budget,
    };
    for index in 0..decoder.expressions.len() {
        decoder.expressions[index].operands = decoder.two_terms()?;
    }
    for file in 0..files.len() as u32 {
        let mut line = 0;
        for _ in 0..decoder.input.length()? {
            decoder.region(file, &mut line)?;
        }
    }
    if decoder.regions.iter().all(|it| it.kind == Kind::Branch) {
        return Ok(None);
    }
    let main_file = decoder.count_expansions()?;
    let decisions = decoder.close_decisions()?;
    let mut regions = decoder.regions;
    regions.shrink_to_fit();
    let expressions = in_order_of_need(&decoder.expressions, &mut regions)?;
    let terms = (regions.iter().flat_map(|it| it.terms))
        .chain(expressions.iter().flat_map(|it| it.operands));
    let counters = terms.map(|term| match term {
        Term::Counter(index) => index as usize + 1,
        _ => 0,
    });
    Ok(Some(Function {
        id,
        name: Vec::new(),
        counters: counters.max().unwrap_or(0),
        files,
        regions,
        main_file,
        expressions,
        decisions,
    }))
}

impl Decoder<'_> {
    /// An expression's operator is not stored with it, but with each reference to it.
    fn term(&mut self, encoded: u32) -> Result<Term, MappingError> {
        let index = encoded >> 2;
        Ok(match encoded & 3 {
            0 => Term::Zero,
            1 => Term::Counter(index),
            tag => {
                let expression = self.expressions.get_mut(index as usize);
                expression
                    .ok_or(Damaged("an expression is missing"))?
                    .is_sum = tag == 3;
                Term::Expression(index)
            }
        })
    }

    fn two_terms(&mut self) -> Result<[Term; 2], MappingError> {
        let (first, second) = (self.input.number()?, self.input.number()?);
        Ok([self.term(first)?, self.term(second)?])
    }

    fn region(&mut self, file: u32, line: &mut u32) -> Result<(), MappingError> {
        let (header, index) = (self.input.number()?, self.regions.len());
        let mut terms = [self.term(header)?, Term::Zero];
        let kind = match (header & 3, header & 4, header >> 3) {
            (1.., ..) | (0, 0, 0) => Kind::Code,
            (0, 1.., expanded) => Kind::Expansion(expanded),
            (0, 0, 2) => Kind::Skipped,
            (0, 0, 4) => {
                terms = self.two_terms()?;
                Kind::Branch
            }
            (0, 0, 5) => return self.decision(file, line),
            (0, 0, 6) => {
                terms = self.two_terms()?;
                let mut id = || self.input.number().map(|it| it.checked_sub(1));
                let (own, if_true, if_false) = (id()?, id()?, id()?);
                let condition = Condition {
                    region: index,
                    next: [if_false, if_true],
                };
                let own = own.ok_or(Damaged("a condition has no id"))?;
                self.conditions.push((own as usize, condition));
                Kind::Branch
            }
            _ => return Err(Damaged("a region is of an unknown kind")),
        };
        let (span, is_gap) = self.span(line)?;
        let kind = match kind {
            Kind::Code if is_gap => Kind::Gap,
            other => other,
        };
        if let Kind::Expansion(expanded) = kind {
            match self.expanders.get_mut(expanded as usize) {
                Some(expander @ None) => *expander = Some(index),
                _ => return Err(Damaged("an expansion has no file of its own")),
            }
        }
        self.first_regions[file as usize].get_or_insert(index);
        self.regions.push(Region {
            kind,
            file,
            span,
            terms,
        });
        Ok(())
    }

    fn decision(&mut self, file: u32, line: &mut u32) -> Result<(), MappingError> {
        let (bitmap_index, conditions) = (self.input.number()?, self.input.number()? as usize);
        (self.budget).spend(conditions * size_of::<Option<Condition>>())?;
        let (span, _) = self.span(line)?;
        self.decisions[file as usize].push(OpenDecision {
            span,
            bitmap_index,
            conditions: vec![None; conditions],
        });
        Ok(())
    }

    /// Also whether the region is a gap. `line` is where the file's previous region starts.
    fn span(&mut self, line: &mut u32) -> Result<(Span, bool), MappingError> {
        let mut number = || self.input.number();
        let (step, column, lines, end_column) = (number()?, number()?, number()?, number()?);
        *line = line.wrapping_add(step);
        let (first, last) = match (column, end_column & !GAP_FLAG) {
            (0, 0) => (1, u32::MAX),
            columns => columns,
        };
        let at = |line, column| Position { line, column };
        let (start, end) = (at(*line, first), at(line.saturating_add(lines), last));
        if end < start || end.line > MAX_LINE {
            return Err(Damaged("a region is in no possible place"));
        }
        Ok((Span { start, end }, end_column & GAP_FLAG != 0))
    }

    /// Gives each expansion the count of the first region of its text. Returns the main file.
    fn count_expansions(&mut self) -> Result<u32, MappingError> {
        let files = self.expanders.len();
        let mut children = vec![Vec::new(); files];
        let mut outermost_first = Vec::new();
        for (file, expander) in self.expanders.iter().enumerate() {
            match expander {
                Some(region) => children[self.regions[*region].file as usize].push(file),
                None => outermost_first.push(file),
            }
        }
        for done in 0..files {
            let file = outermost_first.get(done);
            let file = *file.ok_or(Damaged("a macro expands to itself"))?;
            outermost_first.append(&mut children[file]);
        }
        for &file in outermost_first.iter().rev() {
            if let Some((expander, first)) = self.expanders[file].zip(self.first_regions[file]) {
                self.regions[expander].terms[0] = self.regions[first].terms[0];
            }
        }
        Ok(outermost_first[0] as u32)
    }

    /// A condition belongs to the innermost decision around it that still lacks its id.
    fn close_decisions(&mut self) -> Result<Vec<Decision>, MappingError> {
        for &(id, condition) in &self.conditions {
            let mut within = Some(condition.region);
            while let Some(region) = within.map(|index| &self.regions[index]) {
                let open = &mut self.decisions[region.file as usize];
                self.budget.spend(1 + open.len())?;
                let around = open.iter_mut().filter(|it| {
                    it.span.contains(region.span) && it.conditions.get(id) == Some(&None)
                });
                within = self.expanders[region.file as usize];
                let tightness = |span: Span| (std::cmp::Reverse(span.start), span.end);
                if let Some(decision) = around.min_by_key(|it| tightness(it.span)) {
                    decision.conditions[id] = Some(condition);
                    break;
                }
            }
        }
        let mut closed = Vec::new();
        for (file, open) in self.decisions.drain(..).enumerate() {
            for decision in open {
                // clang drops the conditions that come from a system header's macro.
                if let Some(conditions) = decision.conditions.into_iter().collect() {
                    let place = (file as u32, decision.span);
                    closed.push(Decision::new(place, decision.bitmap_index, conditions)?);
                }
            }
        }
        Ok(closed)
    }
}

/// The expressions that `regions` need, each after its operands. Renumbers the references.
fn in_order_of_need(
    stored: &[Expression],
    regions: &mut [Region],
) -> Result<Vec<Expression>, MappingError> {
    let mut ordered = Vec::new();
    let mut new_index: Vec<Option<u32>> = vec![None; stored.len()];
    let mut pending = Vec::new();
    // Fails with the expression that has to be placed first.
    let renumbered = |term, new_index: &[Option<u32>]| match term {
        Term::Expression(old) => (new_index[old as usize].map(Term::Expression)).ok_or(old),
        other => Ok(other),
    };
    for term in regions.iter_mut().flat_map(|it| &mut it.terms) {
        pending.extend(renumbered(*term, &new_index).err());
        while let Some(&old) = pending.last() {
            let Expression { operands, is_sum } = stored[old as usize];
            match operands.map(|term| renumbered(term, &new_index)) {
                [Ok(left), Ok(right)] => {
                    new_index[old as usize] = Some(ordered.len() as u32);
                    let operands = [left, right];
                    ordered.push(Expression { operands, is_sum });
                    pending.pop();
                }
                _ if pending.len() == stored.len() => {
                    return Err(Damaged("an expression needs its own value"));
                }
                [Err(first), _] | [_, Err(first)] => pending.push(first),
            }
        }
        *term = renumbered(*term, &new_index).unwrap_or(Term::Zero);
    }
    Ok(ordered)
}
