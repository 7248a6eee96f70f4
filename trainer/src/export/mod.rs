//! A model outside its run.

pub mod kept;
pub mod local_model;
pub mod model_card;
