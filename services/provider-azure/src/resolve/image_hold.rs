//! Keeps a takeover from rolling the cluster. Karpenter reads the galleries only every three days, so the images that
//! it has chosen are often not the newest.

use jiff::{SignedDuration, Timestamp};

use crate::class::{Class, HASH_VERSION};
use crate::names::annotation::{CLASS_HASH_VERSION, IMAGES_HELD};

const HOLD: SignedDuration = SignedDuration::from_hours(72);

/// Until when a class keeps its images, if it was ever Karpenter's. The time may have passed.
pub fn held_until(class: &Class, now: Timestamp) -> Option<Timestamp> {
    let is_karpenters = class.annotation(CLASS_HASH_VERSION).is_some_and(|version| version != HASH_VERSION);
    if is_karpenters && !class.status.images.is_empty() {
        now.checked_add(HOLD).ok()
    } else {
        class.annotation(IMAGES_HELD)?.parse().ok()
    }
}
