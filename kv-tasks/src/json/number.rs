use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

/// A JSON number, as it was written.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Number {
    /// One that prints as it was written, and so needs no allocation.
    Small(i64),
    Spelt(Arc<str>),
}

impl Number {
    /// `spelling` must be a number in JSON's syntax.
    pub(crate) fn spelt(spelling: &str) -> Self {
        match spelling.parse() {
            Ok(small) if spelling != "-0" => Self::Small(small),
            _ => Self::Spelt(spelling.into()),
        }
    }

    /// A decimal number in YAML's wider syntax, such as `+.5`, changed as little as JSON needs.
    pub(crate) fn from_decimal(spelling: &str) -> Option<Self> {
        let parts = Parts::of(spelling)?;
        let sign = if parts.negative { "-" } else { "" };
        let or_zero = |digits: &str| format!("{digits:0>1}");
        let whole = or_zero(parts.whole.trim_start_matches('0'));
        let fraction = (parts.fraction).map_or(String::new(), |it| format!(".{}", or_zero(it)));
        let exponent = parts.exponent;
        Some(Self::spelt(&format!("{sign}{whole}{fraction}{exponent}")))
    }

    /// Whether a program whose numbers are doubles reads it, and prints the same value again.
    pub(crate) fn survives_as_double(&self) -> bool {
        let written = self.to_string();
        let double = written.parse::<f64>().map(|double| format!("{double:e}"));
        let printed = double.ok().and_then(|printed| Decimal::of(&printed));
        printed.is_some() && printed == Decimal::of(&written)
    }

    pub(crate) fn is_zero(&self) -> bool {
        Decimal::of(&self.to_string()).is_some_and(|value| value.digits.is_empty())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Small(small) => write!(f, "{small}"),
            Self::Spelt(spelling) => f.write_str(spelling),
        }
    }
}

struct Parts<'a> {
    negative: bool,
    whole: &'a str,
    fraction: Option<&'a str>,
    /// With its `e`, or empty.
    exponent: &'a str,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let unsigned = |text: &'a str| text.strip_prefix(['+', '-']).unwrap_or(text);
        let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let rest = unsigned(text);
        let (mantissa, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
        let (whole, fraction) = match mantissa.split_once('.') {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (mantissa, None),
        };
        let power = exponent.get(1..).map(unsigned);
        let valid = digits(whole)
            && fraction.is_none_or(digits)
            && !["", "."].contains(&mantissa)
            && power.is_none_or(|power| !power.is_empty() && digits(power));
        valid.then(|| Self {
            negative: text.starts_with('-'),
            whole,
            fraction,
            exponent,
        })
    }
}

/// The exact value of a decimal number of any length: ±0.`digits` × 10^`power`.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Decimal {
    negative: bool,
    power: i128,
    /// Without a zero at either end, so empty for 0.
    digits: String,
}

impl Decimal {
    pub(crate) fn of(text: &str) -> Option<Self> {
        let parts = Parts::of(text)?;
        let written = [parts.whole, parts.fraction.unwrap_or("")].concat();
        let digits = written.trim_start_matches('0');
        if digits.is_empty() {
            return Some(Self::default());
        }
        let exponent: i64 = parts.exponent.get(1..).map_or(Ok(0), str::parse).ok()?;
        let leading_zeros = written.len() - digits.len();
        Some(Self {
            negative: parts.negative,
            power: i128::from(exponent) + parts.whole.len() as i128 - leading_zeros as i128,
            digits: digits.trim_end_matches('0').to_owned(),
        })
    }

    pub(super) fn significant_digits(&self) -> usize {
        self.digits.len()
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let sign = |it: &Self| (!it.negative, !it.digits.is_empty());
        let size = (self.power, &self.digits).cmp(&(other.power, &other.digits));
        let within_sign = if self.negative { size.reverse() } else { size };
        sign(self).cmp(&sign(other)).then(within_sign)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
