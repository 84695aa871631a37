//! The one parser of durations, for the command line and for replies.

use std::time::Duration;

/// Reads terms such as `1h 30m`, and adds them up. A sum that is too large saturates.
///
/// A month and a year have their greatest lengths, not humantime's averages, so that no calendar
/// month or year holds more than a limit.
pub fn parse(text: &str) -> Option<Duration> {
    let mut text = text.trim();
    let mut sum = Duration::ZERO;
    loop {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let unit_end = rest.find(|c: char| !c.is_alphabetic());
        let (unit, rest) = rest.split_at(unit_end.unwrap_or(rest.len()));
        let (unit, multiple) = match unit {
            "month" | "months" => ("d", 31),
            "y" | "yr" | "yrs" | "year" | "years" => ("d", 366),
            _ => (unit, 1),
        };
        // humantime can panic when it adds terms up, so it is given one at a time.
        let term = humantime::parse_duration(&format!("{number}{unit}")).ok()?;
        sum = sum.saturating_add(term.saturating_mul(multiple));
        if rest.is_empty() {
            return Some(sum);
        }
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::hostile::Hostile;

    #[test]
    fn terms_are_added_up() {
        assert_eq!(parse(" 1h 30m "), Some(Duration::from_secs(5400)));
        assert_eq!(parse("2m59.5s"), Some(Duration::from_millis(179_500)));
        assert_eq!(parse("18446744073709551615s1000ms"), Some(Duration::MAX));
        for text in ["", "s", "5", "5s 5", "-5s", "5 apples"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn two_hostile_durations_together_are_their_sum() {
        let mut hostile = Hostile::new(1);
        let mut sums = 0;
        for _ in 0..20_000 {
            let (first, second) = (hostile.duration(), hostile.duration());
            let both = parse(&format!("{first}{second}"));
            if let (Some(a), Some(b)) = (parse(&first), parse(&second)) {
                assert_eq!(both, Some(a.saturating_add(b)), "{first}{second}");
                sums += 1;
            }
        }
        assert!(sums > 100, "{sums}");
    }
}
