//! Types that cross between the eBPF probes and the agent.

#![no_std]
