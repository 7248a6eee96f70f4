//! A model outside its run.

pub mod local_model;
pub mod model_card;
