//! Finds an edit that suppresses the secrets of cards, by `suppress`, LDEDE or PAE.

mod estimate;
mod ldede;
mod pae;
mod suppress;

mod search;

mod planner;

mod context;

mod cost;
mod covariance;
mod linalg;
mod options;

#[cfg(test)]
#[path = "../../model/src/fixtures.rs"]
mod fixtures;

pub use context::PlanContext;
pub use estimate::estimate;
use ldede_core::Result;
pub use options::{Answer, Editor, LdedeOptions, Method, PaeCard, PaeOptions, PlanOptions};
pub use planner::{Checked, Fitted, Harm, PaeWording, Planner};
pub use suppress::Settings;

impl Method {
    pub fn fit(self, planner: &Planner) -> Result<Fitted> {
        match self {
            Self::Suppress => suppress::fit(planner),
            Self::Ldede => ldede::fit(planner),
            Self::Pae => pae::fit(planner),
        }
    }

    /// Does one shard's chunks of the method's stages.
    pub fn share(self, plan: PlanContext) -> Result<()> {
        match self {
            Self::Suppress => Ok(()),
            Self::Ldede => ldede::share(plan),
            Self::Pae => pae::share(plan),
        }
    }
}
