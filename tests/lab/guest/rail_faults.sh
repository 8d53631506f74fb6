# Rail 1 is one subnet. On rail 2 each node has a subnet of its own, and the switch routes.
. "$LAB/guest/rails.sh"
for node in 1 2 3; do
    port $node 1
    port $node 2 10.2.$node.2/24 10.2.$node.1
done
sleep 1
crossed() { in_switch cat /sys/class/net/s3{1,2}/statistics/rx_bytes; }

meet healthy 3 1,2 n2:LAG=3
record crossed crossed

ip -n switch link set s31 mtu 1500
in_switch_drop add s22 tos 0x10
meet lossy 3 1,2 COMMAND=run NCCL_IB_TC=16
ip -n switch link set s31 mtu 4200

ip -n switch link set s31 arp off
ip neigh flush all
drop add e22
meet silent 3 1,2
drop del e22
rdma link delete n3_1
rdma link delete n3_2

in_switch sh -c 'echo 0 >/proc/sys/net/ipv4/conf/s22/forwarding'
meet unrouted 2 2
rdma link delete n1_2
rdma link delete n2_2

record pair python "$LAB/programs/write_directly.py"
meet empty 2 1 n2:NCCL_IB_GID_INDEX=9999
meet mixed 2 1 n2:NCCL_IB_GID_INDEX=0
chmod a+rw /dev/infiniband/uverbs*
meet memlock 2 1 n2:MEMLOCK=4096
meet unproven 2 1 PREFLIGHT_TOKEN=

for node in 1 2; do
    ip link set e${node}1 mtu 1500
    ip -n switch link set s${node}1 mtu 1500
done
cable 3
cable 4 10.4.1.2/24 10.4.2.2/24
sleep 1
meet unusual 2 1,3,4 PREFLIGHT_DEEP=1
rdma link delete n1_4
rdma link delete n2_4
ip -6 route del fe80::/64 dev e23
meet routeless 2 3
ip link set e23 down
meet unplugged 2 3 PREFLIGHT_ONLY=cluster,rdma.ports
