//! The main job: `run`, `attach` and `snapshot`, on CPU and HIP programs.

mod bad_input;
mod demo;
mod folder;
mod hip;
mod host;
mod labels;
mod yama;
