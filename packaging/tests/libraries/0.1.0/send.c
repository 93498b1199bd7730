#include <cm.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>

enum { PACKETS = 10000, UDP_HEADER = 8 };
struct packet { int64_t sent_us; char data[1192]; };
static const uint32_t counted = sizeof(struct packet) + UDP_HEADER;

static int64_t now_us(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void on_grant(void *udp, int32_t stream, uint32_t bytes, uint32_t expires_us)
{
	struct packet packet = { .sent_us = now_us() };
	cm_notify(stream, send(*(int *)udp, &packet, sizeof packet, 0) < 0 ? 0 : counted);
	cm_request(stream);
}

int main(void)
{
	struct sockaddr_in6 peer = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	struct sockaddr *address = (struct sockaddr *)&peer;
	socklen_t length = sizeof peer;
	int udp = socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	if (bind(udp, address, length) || getsockname(udp, address, &length) || connect(udp, address, length))
		return perror("socket"), 1;

	int32_t stream = cm_open(&(struct cm_stream_info){ .destination = address, .controller = "falcon" });
	if (stream < 0 || cm_register(stream, on_grant, NULL, NULL, &udp) || cm_request(stream))
		return fprintf(stderr, "%s\n", cm_error()), 1;

	struct pollfd events[] = { { cm_fd(), POLLIN }, { udp, POLLIN } };
	struct packet packet;
	for (int arrived = 0; arrived < PACKETS && poll(events, 2, -1) > 0;) {
		for (; recv(udp, &packet, sizeof packet, 0) > 0; arrived++)
			cm_update(stream, counted, 0, CM_NO_CONGESTION, now_us() - packet.sent_us + 1);
		cm_dispatch(0);
	}

	int64_t rate;
	int32_t rtt, deviation;
	cm_query(stream, &rate, &rtt, &deviation);
	printf("%lld b/s allowed, round trip %d us\n", (long long)rate, rtt);
	return cm_close(stream) || rate <= 0;
}
