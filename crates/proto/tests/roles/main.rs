//! The three roles together, on a virtual clock.

mod backpressure;
mod baseline;
mod check;
mod feedback_delay;
mod following;
mod forms;
mod in_band;
mod meter;
mod path;
mod probing;
mod protection;
mod readings;
mod seals;
mod segments;
mod share;
mod trust;
mod tunnels;
mod volume;
