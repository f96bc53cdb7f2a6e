//! What simulations came to, side by side. The JSON keys are a fixed interface: add, but never rename.

use indicatif::HumanCount;
use serde::Serialize;
use tenon_simulator::{Bill, Period, Sample};

use crate::html::{Bars, Line, Page};
use crate::manifest::Notes;
use crate::text::{HOURS_A_MONTH, columns, count, dollars, rounded};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    name: String,
    /// Dollars.
    cost: f64,
    hours: f64,
    cost_per_month: f64,
    evictions: u32,
    waiting_pod_seconds: f64,
    launches: u32,
    /// In the end.
    pending_pods: u32,
    #[serde(skip)]
    samples: Vec<Sample>,
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(flatten)]
    given: &'a Outcome,
    comparisons: &'a [Outcome],
    notes: Vec<String>,
}

impl Outcome {
    pub(super) fn new(name: &str, bill: Bill, period: Period, notes: &mut Notes) -> Self {
        if bill.unbound > 0 {
            notes.add(format!(
                "{name}: in the end {} had no node, which the bill does not pay for",
                count(bill.unbound as usize, "pod")
            ));
        }
        let hours = period.end as f64 / 3600.0;
        Self {
            name: name.into(),
            cost: rounded(bill.cost),
            hours,
            cost_per_month: rounded(bill.cost / hours * HOURS_A_MONTH),
            evictions: bill.evictions,
            waiting_pod_seconds: bill.waiting_pod_seconds.round(),
            launches: bill.launches,
            pending_pods: bill.unbound,
            samples: bill.samples,
        }
    }
}

impl<'a> Report<'a> {
    /// The first is the input as it was given.
    pub(super) fn new(outcomes: &'a [Outcome], notes: &Notes) -> Self {
        Self { given: &outcomes[0], comparisons: &outcomes[1..], notes: notes.iter().map(str::to_owned).collect() }
    }

    fn all(&self) -> impl Iterator<Item = &'a Outcome> + Clone + use<'a> {
        std::iter::once(self.given).chain(self.comparisons)
    }

    fn rows(&self) -> Vec<[String; 7]> {
        let row = |it: &Outcome| {
            let is_compared = !std::ptr::eq(it, self.given) && self.given.cost > 0.0;
            let change =
                if is_compared { format!("{:+.1}%", 100.0 * (it.cost / self.given.cost - 1.0)) } else { "-".into() };
            let [evictions, waiting, launches] =
                [it.evictions.into(), it.waiting_pod_seconds as u64, it.launches.into()]
                    .map(|it| HumanCount(it).to_string());
            [it.name.clone(), dollars(it.cost, 2), dollars(it.cost_per_month, 0), change, evictions, waiting, launches]
        };
        self.all().map(row).collect()
    }

    fn span(&self) -> String {
        format!("{} simulated hours", (self.given.hours * 100.0).round() / 100.0)
    }

    pub(super) fn table(&self) -> String {
        format!("Over {}\n{}\n", self.span(), columns(&HEADER, 6, &self.rows()))
    }

    pub(super) fn page(&self) -> String {
        let given = self.given;
        let headline = format!("{} over {}", dollars(given.cost, 2), self.span());
        let mut page = Page::new("What this demand would cost with Tenon", &headline);
        let [_, _, monthly, _, evictions, waiting, launches] = self.rows().swap_remove(0);
        page.figures(&[
            ("A month, at this rate", monthly),
            ("Pods moved", evictions),
            ("Seconds that pods waited, in all", waiting),
            ("Machines launched", launches),
        ]);
        if !self.comparisons.is_empty() {
            page.heading("Side by side");
            let values = self.all().map(|it| (it.cost, dollars(it.cost, 2))).collect();
            page.bars(&Vec::from_iter(self.all().map(|it| &*it.name)), &[Bars { label: "The bill".into(), values }]);
            page.table(&HEADER, 6, &self.rows());
        }
        let lines = |value: fn(&Sample) -> f64| {
            Vec::from_iter(self.all().map(|it| Line { name: &it.name, values: it.samples.iter().map(value).collect() }))
        };
        page.lines("Dollars an hour", "$", given.hours, &lines(|it| it.price));
        page.lines("Pods wanted", "", given.hours, &lines(|it| it.wanted_pods.into())[..1]);
        page.lines("Machines", "", given.hours, &lines(|it| it.machines.into()));
        page.lines("Pods moved so far", "", given.hours, &lines(|it| it.evictions.into()));
        page.finish(
            "Tenon's own code ran against a model of Kubernetes and of a cloud, beginning with no node. Prices stay as they \
             are, nothing sells out, and no spot machine is taken back. A month is 730 hours.",
            &self.notes,
        )
    }
}

const HEADER: [&str; 7] = ["", "COST", "A MONTH", "CHANGE", "EVICTIONS", "POD-SECONDS WAITED", "LAUNCHES"];
