//! Random C programs, each of whose statements logs its line through `flight/logged.h`.

use fastrand::Rng;

const FUNCTIONS: usize = 4;
const MAX_DEPTH: usize = 3;

pub struct Program {
    pub lines: Vec<String>,
    /// The lines that run as often as they log.
    pub counted: Vec<usize>,
    /// The lines with one condition, which logs its outcomes.
    pub decided: Vec<usize>,
    /// The line of a `switch`, which logs its choices, and that of one of its labels.
    pub cases: Vec<(usize, usize)>,
    random: Rng,
    /// It calls only those before it.
    function: usize,
}

#[derive(Clone, Copy, Default)]
struct Nesting {
    depth: usize,
    in_loop: bool,
    in_switch: bool,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut program = Self {
            lines: vec!["#include \"logged.h\"".into()],
            counted: Vec::new(),
            decided: Vec::new(),
            cases: Vec::new(),
            random: Rng::with_seed(seed),
            function: 0,
        };
        for function in 0..=FUNCTIONS {
            program.function = function;
            match function {
                FUNCTIONS => program.plain("int main(int count, char **words) { start(words[1]);"),
                _ => program.plain(&format!("static int f{function}(int a, int b) {{")),
            }
            program.statements(Nesting::default());
            if function > 0 {
                program.counted(&format!("f{}(hit(@), 0);", function - 1));
            }
            program.counted("return hit(@);");
            program.plain("}");
        }
        program
    }

    /// `@` stands for the line's number.
    fn plain(&mut self, text: &str) {
        let number = self.lines.len() + 1;
        self.lines.push(text.replace('@', &number.to_string()));
    }

    fn counted(&mut self, text: &str) {
        self.plain(text);
        self.counted.push(self.lines.len());
    }

    fn decided(&mut self, text: &str) {
        self.counted(text);
        self.decided.push(self.lines.len());
    }

    fn statements(&mut self, nesting: Nesting) {
        for _ in 0..self
            .random
            .usize(1..=if nesting.depth == 0 { 5 } else { 3 })
        {
            match nesting.depth < MAX_DEPTH && self.random.bool() {
                true => self.compound(Nesting {
                    depth: nesting.depth + 1,
                    ..nesting
                }),
                false => self.simple(),
            }
        }
    }

    fn simple(&mut self) {
        let callee = format!("f{}", self.random.usize(..self.function.max(1)));
        match self.random.usize(..if self.function == 0 { 5 } else { 8 }) {
            0 => self.counted("spawn(@);"),
            1 => self.counted("*somewhere(@) = 1;"),
            2 => self.counted("cell = toss(@) ? again() : again() || again();"),
            3 | 4 => self.counted("hit(@);"),
            5 => {
                self.counted(&format!("{callee}(hit(@),"));
                self.decided("   test(@) ? 1 : 2);");
            }
            _ => self.counted(&format!("{callee}(hit(@), 0);")),
        }
    }

    /// Statements that may end with a jump.
    fn block(&mut self, nesting: Nesting) {
        self.statements(nesting);
        match self.random.usize(..8) {
            0 => self.counted("return hit(@);"),
            1 if nesting.in_loop || nesting.in_switch => self.counted("hit(@); break;"),
            2 if nesting.in_loop => self.counted("hit(@); continue;"),
            _ => {}
        }
    }

    fn compound(&mut self, nesting: Nesting) {
        let in_loop = Nesting {
            in_loop: true,
            ..nesting
        };
        let kind = self.random.usize(..12);
        match kind {
            0 | 1 => self.decided("if (test(@)) {"),
            2 => self.decided("if (spawn(@)) {"),
            3 => self.counted("if (toss(@) && again() || again()) {"),
            4 => self.decided("while (test(@)) {"),
            5 => self.decided("for (int i = 0; test(@); i += step(@)) {"),
            6 => self.counted("for (; toss(@) || again() && again(); step(@)){"),
            7 => self.plain("do {"),
            8 => {
                self.plain("for (;;) {");
                self.decided("if (test(@))");
                self.plain("  break;");
            }
            9 => return self.switch(nesting),
            10 => {
                let label = format!("again{}", self.lines.len());
                self.plain(&format!("{label}:"));
                self.statements(nesting);
                self.decided("if (test(@))");
                return self.plain(&format!("  goto {label};"));
            }
            _ => {
                let label = format!("past{}", self.lines.len());
                self.decided("if (test(@))");
                self.plain(&format!("  goto {label};"));
                self.block(nesting);
                self.plain(&format!("{label}:"));
                return self.counted("hit(@);");
            }
        }
        self.block(if kind < 4 { nesting } else { in_loop });
        if kind < 4 && self.random.bool() {
            self.plain("} else {");
            self.block(nesting);
        }
        if kind != 7 {
            return self.plain("}");
        }
        // The count of this line is that of the body, which reaches into it.
        self.plain("} while (test(@));");
        self.decided.push(self.lines.len());
        // clang 14 maps the gaps after such a loop to zero, until another statement has a jump.
        self.plain("if (cell < 0) return 0;");
    }

    fn switch(&mut self, nesting: Nesting) {
        self.counted("switch (pick(@)) {");
        let switch = self.lines.len();
        for label in &["case 0:", "case 1:", "default:"][..self.random.usize(2..=3)] {
            self.plain(label);
            self.cases.push((switch, self.lines.len()));
            self.counted("hit(@);");
            self.block(Nesting {
                in_switch: true,
                ..nesting
            });
            if self.random.bool() {
                self.plain("break;");
            }
        }
        self.plain("}");
    }
}
