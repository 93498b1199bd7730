// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's fields and functions that are used. libbpf relocates them to the running kernel.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#define AF_INET 2
#define SOL_IP 0
#define SOL_IPV6 41
#define IP_TOS 1
#define IPV6_TCLASS 67
#define IPV6_AUTOFLOWLABEL 70
#define TCP_CONG_NON_RESTRICTED 1
#define TCP_INIT_CWND 10
#define TCP_INFINITE_SSTHRESH 0x7fffffff

enum sk_pacing { SK_PACING_NONE, SK_PACING_NEEDED };
enum tcp_ca_state { TCP_CA_Open, TCP_CA_Disorder, TCP_CA_CWR, TCP_CA_Recovery, TCP_CA_Loss };
enum tcp_ca_event { CA_EVENT_TX_START };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct netns_ipv4 {
	__u8 sysctl_tcp_slow_start_after_idle;
	int sysctl_tcp_reordering;
	int sysctl_tcp_pacing_ss_ratio;
	int sysctl_tcp_pacing_ca_ratio;
	__u8 sysctl_tcp_min_tso_segs;
	__u8 sysctl_tcp_tso_rtt_log;
};

struct netns_sysctl_ipv6 {
	__u8 auto_flowlabels;
	__u8 flowlabel_state_ranges;
};

struct netns_ipv6 {
	struct netns_sysctl_ipv6 sysctl;
};

struct net {
	struct netns_ipv4 ipv4;
	struct netns_ipv6 ipv6;
	__u64 net_cookie;
};

typedef struct {
	struct net *net;
} possible_net_t;

typedef struct {
	__u32 val;
} kuid_t;

struct in6_addr {
	union {
		__be32 u6_addr32[4];
	} in6_u;
};

struct sock_common {
	__be32 skc_daddr;
	__be32 skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num;
	unsigned short skc_family;
	possible_net_t skc_net;
	struct in6_addr skc_v6_daddr;
	struct in6_addr skc_v6_rcv_saddr;
};

struct sock {
	struct sock_common __sk_common;
	__u32 sk_pacing_status;
	unsigned long sk_pacing_rate;
	unsigned long sk_max_pacing_rate;
	__u32 sk_txhash;
	unsigned int sk_gso_max_size;
	kuid_t sk_uid;
};

struct ipv6_pinfo {
	__be32 flow_label;
};

struct inet_sock {
	struct ipv6_pinfo *pinet6;
};

struct inet_connection_sock {
	__u32 icsk_rto;
	__u64 icsk_ca_priv[13];
};

struct minmax_sample {
	__u32 v;
};

struct minmax {
	struct minmax_sample s[3];
};

struct tcp_sock {
	__u16 tcp_header_len;
	__u32 data_segs_out;
	__u64 bytes_sent;
	__u32 snd_una;
	__u32 snd_nxt;
	__u32 write_seq;
	__u64 tcp_wstamp_ns;
	struct minmax rtt_min;
	__u32 lsndtime;
	__u32 mss_cache;
	__u32 reordering;
	__u64 tcp_clock_cache;
	__u32 srtt_us;
	__u32 packets_out;
	__u32 retrans_out;
	__u32 lost_out;
	__u32 sacked_out;
	__u32 snd_ssthresh;
	__u32 snd_cwnd;
	__u32 snd_cwnd_clamp;
	__u32 prior_cwnd;
	__u32 prr_out;
	__u32 delivered;
	__u32 delivered_ce;
	__u32 lost;
	__u32 undo_marker;
};

struct ack_sample {
	__s32 rtt_us;
};

#pragma clang attribute pop

struct tcp_congestion_ops {
	void (*init)(__u64 *arguments);
	void (*release)(__u64 *arguments);
	__u32 (*ssthresh)(__u64 *arguments);
	void (*set_state)(__u64 *arguments);
	void (*cwnd_event)(__u64 *arguments);
	void (*cwnd_event_tx_start)(__u64 *arguments);
	void (*pkts_acked)(__u64 *arguments);
	__u32 (*min_tso_segs)(__u64 *arguments);
	void (*cong_control)(__u64 *arguments);
	__u32 (*undo_cwnd)(__u64 *arguments);
	__u32 (*sndbuf_expand)(__u64 *arguments);
	__u32 flags;
	char name[16];
};

extern void cubictcp_init(struct sock *sk) __ksym;
extern __u32 cubictcp_recalc_ssthresh(struct sock *sk) __ksym;
extern void cubictcp_cong_avoid(struct sock *sk, __u32 ack, __u32 acked) __ksym;
extern void cubictcp_state(struct sock *sk, __u8 state) __ksym;
extern void cubictcp_cwnd_event(struct sock *sk, enum tcp_ca_event event) __ksym __weak;
extern void cubictcp_cwnd_event_tx_start(struct sock *sk) __ksym __weak;
extern void cubictcp_acked(struct sock *sk, const struct ack_sample *sample) __ksym;
extern __u32 tcp_reno_undo_cwnd(struct sock *sk) __ksym;

static __always_inline struct tcp_sock *tcp_sk(struct sock *sk)
{
	return (struct tcp_sock *)sk;
}

static __always_inline struct inet_connection_sock *inet_csk(struct sock *sk)
{
	return (struct inet_connection_sock *)sk;
}

static __always_inline struct net *sock_net(struct sock *sk)
{
	return sk->__sk_common.skc_net.net;
}

static __always_inline __u32 in_flight(const struct tcp_sock *tp)
{
	return tp->packets_out - tp->sacked_out - tp->lost_out + tp->retrans_out;
}
