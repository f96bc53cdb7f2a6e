//! The variable `device`, and Kubernetes' CEL types for quantities and versions.

use std::any::Any;
use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelDouble, CelInt, CelMap, CelMapKey, CelString, Kind, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use tenon_model::{Amount, Attribute, Device};

type Value = Box<dyn Val>;

pub(super) fn device(driver: &str, device: &Device) -> Value {
    let attributes = device.attributes.iter().filter_map(|(name, attribute)| {
        let value: Value = match attribute {
            Attribute::Int(number) => Box::new(CelInt::from(*number)),
            Attribute::Bool(flag) => Box::new(CelBool::from(*flag)),
            Attribute::String(text) => Box::new(CelString::from(text.clone())),
            Attribute::Version(text) => Box::new(Version(text.parse().ok()?)),
            Attribute::Unknown(_) => return None,
        };
        Some((name, value))
    });
    let capacity = device.capacity.iter().map(|it| (&it.name, Box::new(Quantity(it.value)) as Value));
    let fields: [(_, Value); 4] = [
        ("driver", Box::new(CelString::from(driver.to_owned()))),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.shareable))),
        ("attributes", Box::new(Domains::new(driver, attributes))),
        ("capacity", Box::new(Domains::new(driver, capacity))),
    ];
    Box::new(map(fields))
}

fn map<'k>(entries: impl IntoIterator<Item = (&'k str, Value)>) -> CelMap<'static> {
    entries.into_iter().map(|(key, value)| (CelMapKey::from(key.to_owned()), value)).collect::<HashMap<_, _>>().into()
}

/// Values by domain and name. A domain that the device does not have reads as empty.
#[derive(Debug)]
struct Domains(Value);

impl Domains {
    fn new<'n>(driver: &'n str, values: impl Iterator<Item = (&'n String, Value)>) -> Self {
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in values {
            let (domain, name) = name.split_once('/').unwrap_or((driver, name));
            domains.entry(domain).or_default().push((name, value));
        }
        Self(Box::new(map(domains.into_iter().map(|(domain, values)| (domain, Box::new(map(values)) as Value)))))
    }
}

impl Val for Domains {
    fn get_type(&self) -> &Type {
        self.0.get_type()
    }

    fn cel_type() -> &'static Type {
        CelMap::cel_type()
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        self.0.as_iterable()
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(Self(self.0.clone_as_boxed()))
    }
}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let known = self.0.as_indexer().and_then(|domains| domains.get(domain).ok());
        Ok(known.unwrap_or_else(|| CowVal::Owned(Box::new(map([])))))
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(self.get(domain)?.clone_as_boxed())
    }
}

#[derive(Debug, Clone)]
struct Quantity(Amount);

#[derive(Debug, Clone)]
struct Version(semver::Version);

/// Makes a type a CEL value, with a function that declares its comparisons.
macro_rules! ordered {
    ($type:ident, $name:literal, $order:expr) => {
        impl Val for $type {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>().is_some_and(|other| self.order(other).is_eq())
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }

        impl StaticVal for $type {}

        impl $type {
            fn order(&self, other: &Self) -> Ordering {
                $order(&self.0, &other.0)
            }

            fn declare(env: &mut Env) -> Result<(), DeclarationError> {
                fn compare_to(a: &$type, b: &$type) -> CelInt {
                    (a.order(b) as i64).into()
                }
                fn is_greater_than(a: &$type, b: &$type) -> CelBool {
                    a.order(b).is_gt().into()
                }
                fn is_less_than(a: &$type, b: &$type) -> CelBool {
                    a.order(b).is_lt().into()
                }
                env.add_type(Self::cel_type().to_owned())?;
                add_member_overload!(env, fn compare_to: ($type, $type) -> CelInt)?;
                add_member_overload!(env, fn is_greater_than: ($type, $type) -> CelBool)?;
                add_member_overload!(env, fn is_less_than: ($type, $type) -> CelBool)
            }
        }
    };
}

ordered!(Quantity, "kubernetes.Quantity", Amount::cmp);
ordered!(Version, "kubernetes.Semver", semver::Version::cmp_precedence);

pub(super) fn library(env: &mut Env) -> Result<(), DeclarationError> {
    Quantity::declare(env)?;
    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (Quantity) -> CelDouble)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn add_int: (Quantity, CelInt) -> Quantity, name = "add")?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn sub_int: (Quantity, CelInt) -> Quantity, name = "sub")?;

    Version::declare(env)?;
    add_overload!(env, fn semver: (CelString) -> Result<Version>)?;
    add_overload!(env, fn is_semver: (CelString) -> CelBool)?;
    add_overload!(env, fn lenient_semver: (CelString, CelBool) -> Result<Version>, name = "semver")?;
    add_overload!(env, fn is_lenient_semver: (CelString, CelBool) -> CelBool, name = "isSemver")?;
    add_member_overload!(env, fn major: (Version) -> CelInt)?;
    add_member_overload!(env, fn minor: (Version) -> CelInt)?;
    add_member_overload!(env, fn patch: (Version) -> CelInt)
}

fn quantity(text: &CelString) -> Result<Quantity, ExecutionError> {
    text.inner().parse().map(Quantity).map_err(|error| ExecutionError::function_error("quantity", error))
}

fn is_quantity(text: &CelString) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(it: &Quantity) -> CelInt {
    it.0.0.signum().into()
}

fn is_integer(it: &Quantity) -> CelBool {
    as_integer(it).is_ok().into()
}

fn as_integer(it: &Quantity) -> Result<CelInt, ExecutionError> {
    let whole = (it.0.0 % 1000 == 0).then(|| (it.0.0 / 1000).into());
    whole.ok_or_else(|| ExecutionError::function_error("asInteger", format!("{} is not a whole number", it.0)))
}

fn as_approximate_float(it: &Quantity) -> CelDouble {
    (it.0.0 as f64 / 1000.0).into()
}

fn add(a: &Quantity, b: &Quantity) -> Quantity {
    Quantity(Amount(a.0.0.saturating_add(b.0.0)))
}

fn add_int(a: &Quantity, b: &CelInt) -> Quantity {
    add(a, &Quantity(Amount::whole(*b.inner())))
}

fn sub(a: &Quantity, b: &Quantity) -> Quantity {
    Quantity(Amount(a.0.0.saturating_sub(b.0.0)))
}

fn sub_int(a: &Quantity, b: &CelInt) -> Quantity {
    sub(a, &Quantity(Amount::whole(*b.inner())))
}

fn semver(text: &CelString) -> Result<Version, ExecutionError> {
    text.inner().parse().map(Version).map_err(|error| ExecutionError::function_error("semver", error))
}

fn is_semver(text: &CelString) -> CelBool {
    semver(text).is_ok().into()
}

/// With `normalize`, a leading v, leading zeros and missing parts are forgiven.
fn lenient_semver(text: &CelString, normalize: &CelBool) -> Result<Version, ExecutionError> {
    if !*normalize.inner() {
        return semver(text);
    }
    let text = text.inner().strip_prefix('v').unwrap_or(text.inner());
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut parts: Vec<_> =
        numbers.split('.').map(|it| it.parse().map_or(it.to_owned(), |n: u64| n.to_string())).collect();
    parts.resize(parts.len().max(3), "0".to_owned());
    semver(&(parts.join(".") + suffix).into())
}

fn is_lenient_semver(text: &CelString, normalize: &CelBool) -> CelBool {
    lenient_semver(text, normalize).is_ok().into()
}

fn major(it: &Version) -> CelInt {
    (it.0.major as i64).into()
}

fn minor(it: &Version) -> CelInt {
    (it.0.minor as i64).into()
}

fn patch(it: &Version) -> CelInt {
    (it.0.patch as i64).into()
}
