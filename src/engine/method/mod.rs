//! The ways to find an edit.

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
mod relevance;

use crate::Result;
pub use context::PlanContext;
pub use estimate::estimate;
pub use options::{Answer, Editor, LdedeOptions, Locator, Method, PaeCard, PaeOptions, PlanOptions};
pub use planner::{Checked, Fitted, Harm, PaeWording, Planner};
pub use relevance::relevance;
pub use suppress::Settings;

impl Method {
    pub(super) fn fit(self, planner: &Planner) -> Result<Fitted> {
        match self {
            Self::Suppress => suppress::fit(planner),
            Self::Ldede => ldede::fit(planner),
            Self::Pae => pae::fit(planner),
        }
    }

    /// Does one shard's chunks of the method's stages.
    pub(super) fn share(self, plan: PlanContext) -> Result<()> {
        match self {
            Self::Suppress => Ok(()),
            Self::Ldede => ldede::share(plan),
            Self::Pae => pae::share(plan),
        }
    }
}
