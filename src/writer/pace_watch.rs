//! Reports the changes of a pace that the far side has taught. It creeps up with every line, so
//! only steps of some size are reported.

use crate::model::event::{Event, Observer};
use crate::model::item::Item;
use crate::pace::{KeyMap, Ledger};

const STEP: f64 = 0.1;

#[derive(Default)]
pub struct PaceWatch {
    /// The pace that was last reported for each account that is slowed.
    reported: KeyMap<f64>,
}

impl PaceWatch {
    /// Reports the pace of the account that `item` counts against, if it has changed by a step.
    pub fn look(&mut self, item: &impl Item, ledger: &Ledger, observer: &mut dyn Observer) {
        let key = ledger.learner_of(item.key());
        let has_changed = match (
            self.reported.get(&key.unwrap_or_default()),
            ledger.learned_pace(key),
        ) {
            (Some(reported), Some(pace)) => (pace / reported - 1.0).abs() >= STEP,
            (reported, pace) => reported.is_some() != pace.is_some(),
        };
        if has_changed {
            self.report(item, ledger, observer);
        }
    }

    fn report(&mut self, item: &impl Item, ledger: &Ledger, observer: &mut dyn Observer) {
        let key = ledger.learner_of(item.key());
        let pace = ledger.learned_pace(key);
        let earlier = match pace {
            Some(pace) => self.reported.insert(key.unwrap_or_default(), pace),
            None => self.reported.swap_remove(&key.unwrap_or_default()),
        };
        if earlier != pace {
            observer.emit(Event::Pace(pace, key.map(|_| item.chunk())));
        }
    }
}
