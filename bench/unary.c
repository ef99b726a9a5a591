/* Sends each gRPC message of a file once, as a unary call over mutual TLS on loopback.
 * h2load cannot do this: it repeats one body, which would measure stored retries.
 *
 * usage: unary PORT CA CERTIFICATE KEY METHOD IN_FLIGHT MESSAGES
 * Prints the seconds for all calls, then each call's seconds. Fails unless every grpc-status is 0. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#define SILENCE_MS 30000
#define WINDOW (1 << 30)
#define HEADER(name, value) {(uint8_t *)name, (uint8_t *)value, sizeof name - 1, strlen(value), 0}

typedef struct {
    const uint8_t *unsent;
    size_t left;
    double started, seconds;
    int succeeded, has_body;
} Call;

static Call *calls;
static size_t total, started, finished;
static const char *method;

static void require(int condition, const char *otherwise) {
    if (!condition) {
        fprintf(stderr, "unary: %s\n", otherwise);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The file holds gRPC's own framing: a flag byte, a 32-bit length, the message. */
static void load_calls(const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY);
    require(file >= 0 && fstat(file, &status) == 0, "cannot open the messages");
    const uint8_t *at = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    require(at != MAP_FAILED, "cannot map the messages");
    calls = calloc(status.st_size / 5, sizeof *calls);
    require(calls != NULL, "out of memory");
    for (const uint8_t *end = at + status.st_size; at < end; at += calls[total++].left) {
        require(end - at >= 5, "a message is cut short");
        uint32_t length;
        memcpy(&length, at + 1, 4);
        calls[total] = (Call){.unsent = at, .left = 5 + (size_t)ntohl(length)};
        require(calls[total].left <= (size_t)(end - at), "a message is cut short");
    }
}

static ssize_t read_body(nghttp2_session *session, int32_t stream, uint8_t *buffer, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *unused) {
    Call *call = source->ptr;
    size_t length = call->left < room ? call->left : room;
    memcpy(buffer, call->unsent, length);
    call->unsent += length;
    call->left -= length;
    if (!call->left) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return length;
}

static void start_call(nghttp2_session *session) {
    if (started == total) return;
    Call *call = &calls[started++];
    nghttp2_nv headers[] = {
        HEADER(":method", "POST"), HEADER(":scheme", "https"), HEADER(":authority", "localhost"),
        HEADER(":path", method), HEADER("content-type", "application/grpc"), HEADER("te", "trailers"),
    };
    nghttp2_data_provider body = {.source.ptr = call, .read_callback = read_body};
    call->started = now();
    require(nghttp2_submit_request(session, NULL, headers, 6, &body, call) > 0, "cannot start a call");
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags, void *unused) {
    Call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!strcmp((char *)name, "grpc-status")) call->succeeded = !strcmp((char *)value, "0");
    if (!strcmp((char *)name, "grpc-message") && value_length) fprintf(stderr, "unary: %s\n", value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data, size_t length,
                   void *unused) {
    ((Call *)nghttp2_session_get_stream_user_data(session, stream))->has_body = 1;
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *unused) {
    Call *call = nghttp2_session_get_stream_user_data(session, stream);
    require(!error && call->succeeded && call->has_body, "a call failed");
    call->seconds = now() - call->started;
    finished++;
    start_call(session);
    return 0;
}

static SSL *connect_tls(int port, const char *ca, const char *certificate, const char *key) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    require(SSL_CTX_load_verify_locations(context, ca, NULL) == 1 &&
                SSL_CTX_use_certificate_chain_file(context, certificate) == 1 &&
                SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) == 1,
            "cannot load the TLS files");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_alpn_protos(context, (const unsigned char *)"\2h2", 3);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);

    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int peer = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    require(connect(peer, (struct sockaddr *)&address, sizeof address) == 0, "cannot connect");
    SSL *tls = SSL_new(context);
    SSL_set_fd(tls, peer);
    require(SSL_connect(tls) == 1, "the handshake failed");
    fcntl(peer, F_SETFL, O_NONBLOCK);
    return tls;
}

static nghttp2_session *open_session(void) {
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session *session;
    nghttp2_session_client_new(&session, callbacks, NULL);
    nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW};
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &window, 1);
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, WINDOW);
    return session;
}

static void require_would_block(SSL *tls, int result) {
    int error = SSL_get_error(tls, result);
    require(error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE, "the connection was lost");
}

/* Writes frames in as few records as possible. Returns whether some must wait for the socket. */
static int flush(SSL *tls, nghttp2_session *session) {
    static uint8_t buffer[1 << 17];
    static size_t filled;
    for (;;) {
        const uint8_t *frame;
        ssize_t length;
        while (filled < sizeof buffer / 2 && (length = nghttp2_session_mem_send(session, &frame))) {
            require(length > 0, "cannot encode a frame");
            memcpy(buffer + filled, frame, length);
            filled += length;
        }
        if (!filled) return 0;
        int written = SSL_write(tls, buffer, filled);
        if (written <= 0) {
            require_would_block(tls, written);
            return 1;
        }
        memmove(buffer, buffer + written, filled -= written);
    }
}

static void receive(SSL *tls, nghttp2_session *session) {
    uint8_t buffer[1 << 14];
    int length;
    while ((length = SSL_read(tls, buffer, sizeof buffer)) > 0)
        require(nghttp2_session_mem_recv(session, buffer, length) == length, "cannot decode a frame");
    require_would_block(tls, length);
}

int main(int count, char **arguments) {
    require(count == 8, "usage: unary PORT CA CERTIFICATE KEY METHOD IN_FLIGHT MESSAGES");
    method = arguments[5];
    load_calls(arguments[7]);
    SSL *tls = connect_tls(atoi(arguments[1]), arguments[2], arguments[3], arguments[4]);
    nghttp2_session *session = open_session();

    double began = now();
    for (int in_flight = atoi(arguments[6]); in_flight > 0; in_flight--) start_call(session);
    while (finished < total) {
        struct pollfd socket = {SSL_get_fd(tls), POLLIN | (flush(tls, session) ? POLLOUT : 0)};
        require(poll(&socket, 1, SILENCE_MS) > 0, "the server is silent");
        receive(tls, session);
    }
    printf("%.6f\n", now() - began);
    for (size_t index = 0; index < total; index++) printf("%.6f\n", calls[index].seconds);
    return 0;
}
