//! A vector clock over all the threads of a launch, which is cheap to copy and to join.
//!
//! It is a radix tree whose nodes are shared, so a join takes time only for the parts that differ.

use std::sync::Arc;

/// A time for each key, which is 0 unless it has been raised.
#[derive(Clone, Default)]
pub(super) struct Clock(Option<Arc<Node>>);

struct Node {
    /// The bits that all its keys share, and their values.
    mask: u64,
    prefix: u64,
    content: Content,
}

enum Content {
    Time(u32),
    /// By the highest bit outside the mask.
    Halves([Arc<Node>; 2]),
}

impl Node {
    fn holds(&self, key: u64) -> bool {
        key & self.mask == self.prefix
    }

    fn half_for(&self, key: u64) -> usize {
        usize::from(key & !self.mask > !self.mask >> 1)
    }
}

fn join(a: &Arc<Node>, b: &Arc<Node>) -> Arc<Node> {
    if Arc::ptr_eq(a, b) {
        return a.clone();
    }
    let (wide, narrow) = if a.mask <= b.mask { (a, b) } else { (b, a) };
    if !wide.holds(narrow.prefix) {
        let mask = !(u64::MAX >> (a.prefix ^ b.prefix).leading_zeros());
        let halves = if a.prefix < b.prefix { [a, b] } else { [b, a] };
        return Arc::new(Node {
            mask,
            prefix: a.prefix & mask,
            content: Content::Halves(halves.map(Arc::clone)),
        });
    }
    let halves = match (&wide.content, &narrow.content) {
        (Content::Time(one), Content::Time(other)) if one > other => return wide.clone(),
        (Content::Time(_), _) => return narrow.clone(),
        (Content::Halves(one), Content::Halves(other)) if a.mask == b.mask => {
            [0, 1].map(|half| join(&one[half], &other[half]))
        }
        (Content::Halves(halves), _) => {
            let mut halves = halves.clone();
            let half = wide.half_for(narrow.prefix);
            halves[half] = join(&halves[half], narrow);
            halves
        }
    };
    let has_them = |node: &&Arc<Node>| matches!(&node.content, Content::Halves(own) if (0..2).all(|half| Arc::ptr_eq(&own[half], &halves[half])));
    let existing = [b, a].into_iter().find(has_them).cloned();
    existing.unwrap_or_else(|| Arc::new(Node { content: Content::Halves(halves), ..**wide }))
}

impl Clock {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    #[inline]
    pub fn get(&self, key: u64) -> u32 {
        let mut next = self.0.as_ref();
        while let Some(node) = next.filter(|node| node.holds(key)) {
            match &node.content {
                Content::Time(time) => return *time,
                Content::Halves(halves) => next = Some(&halves[node.half_for(key)]),
            }
        }
        0
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        if let Some(other) = &other.0 {
            self.0 = Some(self.0.as_ref().map_or_else(|| other.clone(), |own| join(own, other)));
        }
    }

    pub fn raise(&mut self, key: u64, time: u32) {
        if time > self.get(key) {
            self.join(&Self(Some(Arc::new(Node { mask: !0, prefix: key, content: Content::Time(time) }))));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::Clock;

    #[test]
    fn a_clock_keeps_the_latest_time_of_each_key() {
        let mut seed = 1_u64;
        let mut random = move || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            seed.rotate_left(24)
        };
        let keys: Vec<u64> = (0..60).map(|_| random() >> (random() % 64)).chain([0, u64::MAX]).collect();
        let mut clocks = vec![(Clock::default(), BTreeMap::new()); 5];
        for _ in 0..2000 {
            let key = keys[random() as usize % keys.len()];
            let time = random() as u32 % 1000;
            let other =
                Some(clocks[random() as usize % 5].clone()).filter(|_| random() % 8 == 0).unwrap_or_default();
            let (clock, expected) = &mut clocks[random() as usize % 5];
            clock.raise(key, time);
            clock.join(&other.0);
            for (key, time) in other.1.into_iter().chain([(key, time)]) {
                expected.entry(key).and_modify(|own: &mut u32| *own = time.max(*own)).or_insert(time);
            }
            assert!(keys.iter().all(|key| clock.get(*key) == expected.get(key).copied().unwrap_or(0)));
        }
    }
}
