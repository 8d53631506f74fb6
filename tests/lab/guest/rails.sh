# Nodes on Soft-RoCE. Its devices work only in the first network namespace, so a node is a host name and a choice of
# devices. Each device has a veth to the namespace `switch`, which forwards, and answers ARP as if it were a bridge.
ip link set lo up
ip netns add switch
in_switch() { ip netns exec switch "$@"; }
in_switch sh -c 'cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 1 >conf/all/proxy_arp'
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
ip link add meet up type veth peer name meet-peer
ip link set meet-peer up
ip addr add 10.77.0.1/24 dev meet
# What a device sends must leave by its veth, although the address is this machine's own.
ip rule add pref 100 lookup local
ip rule del pref 0
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ulimit -l unlimited

# port NODE RAIL [ADDRESS/PREFIX [GATEWAY]]: the device nNODE_RAIL on the interface eNODERAIL, whose peer is sNODERAIL
port() {
    local name=$1$2 address=${3:-10.$2.0.$1/24}
    ip -batch - <<END
link add e$name mtu 4200 up type veth peer name s$name mtu 4200 netns switch
addr add $address dev e$name
rule add pref 10 iif lo oif e$name lookup $name
route add default ${4:+via $4} dev e$name table $name
END
    in_switch sh -c "echo 0 >/proc/sys/net/ipv4/neigh/s$name/proxy_delay; ip -batch -" <<END
link set s$name up
route add ${address%/*} dev s$name
addr add ${4:-10.99.$2.$1}/32 dev s$name
END
    rdma link add n$1_$2 type rxe netdev e$name
}

# cable RAIL [ADDRESS [ADDRESS]]: joins the ports of n1 and n2 with no switch and no route
cable() {
    ip link add e1$1 mtu 4200 up type veth peer name e2$1 mtu 4200
    ip link set e2$1 up
    for node in 1 2; do
        [ $# -le $node ] || ip addr add "${@:node + 1:1}" dev e$node$1
        ip rule add pref 10 iif lo oif e$node$1 lookup $node$1
        rdma link add n${node}_$1 type rxe netdev e$node$1
    done
}

# drop add|del INTERFACE [SELECTOR...]: loses the RoCE packets that come in there
drop() { ip rule $1 pref 5 iif $2 ipproto udp dport 4791 "${@:3}" blackhole; }
export -f drop
in_switch_drop() { in_switch bash -c 'drop "$@"' - "$@"; }

# black_hole ADDRESS INTERFACE: the switch loses large packets to there, and sends no ICMP. A small MTU on the veth
# itself will not do: the sender sees that drop, and Soft-RoCE then resends in a loop that can lock up the kernel.
black_hole() {
    ip -n switch rule add pref 5 iif lo ipproto icmp blackhole
    ip -n switch route replace $1 dev $2 mtu lock 1500
}

export PREFLIGHT_TOKEN=shared PREFLIGHT_TIMEOUT=120 PREFLIGHT_FORMAT=json PREFLIGHT_ONLY=cluster
export NCCL_SOCKET_IFNAME=meet GLOO_SOCKET_IFNAME=meet
coproc NODES { python "$LAB/programs/forked_nodes.py"; }
# meet NAME NODES RAILS [SETTING...]: see forked_nodes.py
meet() {
    echo "$*" >&"${NODES[1]}"
    read -r <&"${NODES[0]}"
}
