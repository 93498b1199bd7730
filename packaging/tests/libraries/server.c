// A pre-fork server. Each worker takes one request, and sends to its client until it is killed.

#include <cm.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 7001, WORKERS = 2, UDP_HEADER = 8 };

// The client echoes it.
struct head {
	int64_t number;
	int64_t sent_us;
};

struct packet {
	struct head head;
	char data[1184];
};

static const uint32_t counted = sizeof(struct packet) + UDP_HEADER;

static int check(int outcome)
{
	if (outcome < 0) {
		(void)fprintf(stderr, "server: error %d: %s\n", cm_errno(), cm_error());
		exit(1);
	}
	return outcome;
}

static int64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void on_grant(void *udp, int32_t stream, uint32_t bytes, uint32_t expires_us)
{
	static struct packet packet;

	(void)bytes, (void)expires_us;
	packet.head = (struct head){packet.head.number + 1, now_us()};
	check((int)send(*(int *)udp, &packet, sizeof packet, 0));
	check(cm_notify(stream, counted));
	check(cm_request(stream));
}

static void serve(int listener)
{
	struct sockaddr_in6 client;
	struct sockaddr *address = (struct sockaddr *)&client;
	socklen_t length = sizeof client;
	int udp = check(socket(AF_INET6, SOCK_DGRAM, 0));

	check((int)recvfrom(listener, NULL, 0, 0, address, &length));
	check(connect(udp, address, length));
	int32_t stream = check(
	    cm_open(&(struct cm_stream_info){.destination = address, .controller = "falcon"}));
	check(cm_register(stream, on_grant, NULL, NULL, &udp));
	check(cm_request(stream));

	struct pollfd events[] = {{cm_fd(), POLLIN, 0}, {udp, POLLIN, 0}};
	struct cm_state state;
	struct head echo;
	for (int64_t newest = 0, told = 0; poll(events, 2, -1) > 0; check(cm_dispatch(0))) {
		for (; recv(udp, &echo, sizeof echo, MSG_DONTWAIT) > 0; newest = echo.number) {
			uint32_t lost = (uint32_t)(echo.number - newest - 1) * counted;
			check(cm_update(stream, counted, lost,
					lost ? CM_LOSS_FEEDBACK : CM_NO_CONGESTION,
					(int32_t)(now_us() - echo.sent_us)));
		}
		if (now_us() - told > 200000) {
			check(cm_query_state(stream, &state));
			dprintf(STDOUT_FILENO, "C %d %s\n", check(cm_getmacroflow(stream)),
				state.text);
			told = now_us();
		}
	}
}

int main(void)
{
	struct sockaddr_in6 own = {.sin6_family = AF_INET6, .sin6_port = htons(PORT)};
	struct sockaddr_in6 loopback = {.sin6_family = AF_INET6,
					.sin6_addr = IN6ADDR_LOOPBACK_INIT};
	int listener = check(socket(AF_INET6, SOCK_DGRAM, 0));

	check(bind(listener, (struct sockaddr *)&own, sizeof own));
	// The library is at work before the workers are forked.
	check(cm_open(&(struct cm_stream_info){.destination = (struct sockaddr *)&loopback,
					       .controller = "falcon"}));
	for (int worker = 0; worker < WORKERS; worker++) {
		if (fork() == 0) {
			serve(listener);
			return 1;
		}
	}
	return wait(NULL) > 0;
}
