"""Unbound ranks bind to the cores near their GPU, on a made-up machine of two sockets."""

import os

import pytest

from support import ranks

pytestmark = pytest.mark.skipif(not os.sched_getaffinity(0) >= {0, 1}, reason="needs cores 0 and 1")


def sets(mask):
    names = ["cpuset", "complete_cpuset", "nodeset", "complete_nodeset"]
    return " ".join(f'{name}="{mask:#010x}"' for name in names)


def socket(index):
    """With one core, one NUMA node, and a GPU on bus `index + 1`."""
    own = f'os_index="{index}" {sets(1 << index)}'
    return f"""<object type="Package" {own}>
        <object type="NUMANode" {own}/>
        <object type="PU" {own}/>
        <object type="PCIDev" pci_busid="0000:0{index + 1}:00.0"
            pci_type="0302 [10de:2330] [10de:16c1] a1"/>
        </object>"""


def cores_of_ranks(tmp_path, buses, cores="0,1"):
    (tmp_path / "machine.xml").write_text(
        f"""<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
        <object type="Machine" os_index="0" {sets(3)} allowed_cpuset="0x3" allowed_nodeset="0x3">
        {socket(0)}{socket(1)}</object></topology>"""
    )
    variables = {"PROBE_TOPOLOGY": str(tmp_path / "machine.xml"), "PROBE_BUSES": buses}
    *launcher, probe = ranks.command(len(buses), path=ranks.PROBE)
    command = [*launcher, "taskset", "--cpu-list", cores, probe, "gpu_affinity"]
    return ranks.launch(command, env=os.environ | variables).stdout.split()


def test_each_rank_takes_the_socket_of_its_gpu(tmp_path):
    assert cores_of_ranks(tmp_path, "21") == ["1", "0"]


def test_a_rank_whose_gpu_is_unknown_stays_unbound(tmp_path):
    assert cores_of_ranks(tmp_path, "99") == ["0,1", "0,1"]


def test_ranks_are_not_crowded_onto_one_socket(tmp_path):
    assert cores_of_ranks(tmp_path, "11") == ["0,1", "0,1"]


def test_a_binding_of_the_launcher_is_kept(tmp_path):
    assert cores_of_ranks(tmp_path, "21", cores="0") == ["0", "0"]
