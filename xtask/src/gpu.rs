//! Finding the machine's AMD GPU, the way ROCm does.

use std::fs::{self, File};

const DEVICE: &str = "/dev/kfd";
const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// The name of the first GPU, such as `gfx90a`, or why there is none to use.
pub fn first() -> Result<String, String> {
    // Nodes are numbered without gaps, but a container may not read those of others' GPUs.
    let nodes = fs::read_dir(NODES).map_or(0, Iterator::count);
    let name = (0..nodes)
        .filter_map(|node| fs::read_to_string(format!("{NODES}/{node}/properties")).ok())
        .find_map(|properties| target_name(&properties))
        .ok_or("this machine has no AMD GPU")?;
    match File::options().read(true).write(true).open(DEVICE) {
        Ok(_) => Ok(name),
        Err(error) => Err(format!(
            "this machine's {name} needs {DEVICE}, usually through the group `render`: {error}"
        )),
    }
}

/// The version is decimal, with two digits each for the minor number and the stepping. A CPU's is 0.
fn target_name(properties: &str) -> Option<String> {
    let version: u32 = properties
        .lines()
        .find_map(|line| line.strip_prefix("gfx_target_version ")?.parse().ok())?;
    let (major, minor, stepping) = (version / 10_000, version / 100 % 100, version % 100);
    (major != 0).then(|| format!("gfx{major}{minor:x}{stepping:x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_version_gives_clangs_name_for_the_gpu() {
        let name = |version| target_name(&format!("simd_count 4\ngfx_target_version {version}\n"));
        assert_eq!(name(90010).unwrap(), "gfx90a");
        assert_eq!(name(90402).unwrap(), "gfx942");
        assert_eq!(name(110_000).unwrap(), "gfx1100");
        assert_eq!(name(0), None);
    }
}
