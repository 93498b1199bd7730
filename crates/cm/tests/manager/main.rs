//! The manager on a virtual clock.

mod api;
mod choice;
mod controllers;
mod link;
mod misbehaviour;
mod properties;
mod readings;
mod sharing;
