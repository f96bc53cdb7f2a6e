//! The CEL expressions that select devices.

mod cost;
mod values;

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value, extensions};
use tenon_model::Device;

/// As in Kubernetes.
const MOST_BYTES: usize = 10 * 1024;
const MOST_NESTED: u16 = 24;
/// The parser takes a chain such as `1 + 1 + …` for no nesting, but recurses along it. Only what it uses is mapped in.
const PARSER_STACK: usize = 256 << 20;
const MOST_ITERATIONS: u64 = 2000;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let libraries = [
        extensions::bindings,
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
        values::library,
    ];
    libraries.into_iter().try_for_each(|library| env.add_extension(library)).expect("no name is declared twice");
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(env)
});

#[derive(Debug)]
pub struct Selector(IdedExpr);

/// A device as selectors see it.
pub(crate) struct Subject(Context<'static, 'static>);

impl Subject {
    pub fn new(driver: &str, device: &Device) -> Self {
        let mut context = Context::with_env(ENV.clone());
        context.add_variable_as_val("device", values::device(driver, device));
        Self(context)
    }
}

impl Selector {
    /// An error continues "the selector …".
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MOST_BYTES {
            return Err(format!("has {} bytes, and may have at most {MOST_BYTES}", source.len()));
        }
        std::thread::scope(|scope| {
            let parser =
                std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || Self::parse(source));
            let parser = parser.map_err(|error| format!("could not be compiled: {error}"))?;
            parser.join().unwrap_or_else(|_| Err("does not compile".to_owned()))
        })
    }

    fn parse(source: &str) -> Result<Self, String> {
        let expression = ENV.parser().max_recursion_depth(MOST_NESTED).parse(source).map_err(|errors| {
            let first = errors.errors.first().map(|it| format!("{} (line {}, column {})", it.msg, it.pos.0, it.pos.1));
            format!("does not compile: {}", first.unwrap_or_default().chars().take(300).collect::<String>())
        })?;
        if cost::estimate(&expression) > cost::MOST {
            return Err(format!(
                "is too costly: it may take more than {} steps for one device, or nests more than {} operations",
                cost::MOST,
                cost::DEEPEST
            ));
        }
        Ok(Self(expression))
    }

    /// An error continues "the selector …".
    pub fn selects(&self, driver: &str, device: &Device) -> Result<bool, String> {
        self.evaluate(&Subject::new(driver, device))
    }

    pub(crate) fn evaluate(&self, subject: &Subject) -> Result<bool, String> {
        match subject.0.resolve(&self.0) {
            Ok(Value::Bool(selected)) => Ok(selected),
            Ok(other) => Err(format!("gives a {}, not true or false", other.type_of())),
            Err(ExecutionError::NoSuchKey(key)) => Err(format!("reads {key:?}, which the device is not known to have")),
            Err(ExecutionError::IterationBudgetExceeded { .. }) => {
                Err(format!("is too costly: it loops more than {MOST_ITERATIONS} times for one device"))
            }
            Err(error) => Err(format!("fails: {}", error.to_string().chars().take(300).collect::<String>())),
        }
    }
}
