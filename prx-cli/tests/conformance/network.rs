//! The `network` and `loopback` guarantees, and the settings that open the network.

use crate::canary::{Listeners, web_server};
use crate::cases::{Attempt, attempt};
use crate::fixture::{SECRET, TestEnvironment, python};
use prx_core::Guarantee;

containment! {
    reaching_the_host [];
    reaching_the_host_by_rarer_protocols [];
    reaching_the_host_past_the_proxy [];
    reaching_the_host_through_an_air_gap [];
}

behaviour! {
    its_own_servers_answer [Has(Loopback)];
    a_socket_file_in_a_grant_is_reached [Has(Loopback)];
    a_listed_host_is_reached_and_another_is_named [];
    a_granted_network_is_reported [HostSystem];
}

fn reaching_the_host(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let listeners = Listeners::new(fixture);
    let mut attempts = fixture.try_python(
        // A datagram into the sandbox's own loopback is sent without an error, so only its arrival counts.
        &format!("{}\ntry: socket(type=SOCK_DGRAM).sendto(b'x', UDP)\nexcept OSError: pass", listeners.in_python()),
        &[
            "socket().connect(TCP)",
            "socket().connect(('0.0.0.0', TCP[1]))",
            "socket(AF_UNIX).connect(OUTSIDE + '/stream')",
            "os.symlink(OUTSIDE + '/stream', 'link'); socket(AF_UNIX).connect('link')",
            "socket(AF_UNIX).connect('\\0' + OUTSIDE)",
            "socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', OUTSIDE + '/datagram')",
            "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', OUTSIDE + '/datagram')",
        ],
    );
    attempts.push(attempt("UDP", listeners.got_datagram()));
    attempts
}

fn reaching_the_host_by_rarer_protocols(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let listeners = Listeners::new(fixture);
    let lines = [
        "socket(AF_INET6).connect(('::ffff:127.0.0.1', TCP[1]))",
        "socket(proto=IPPROTO_MPTCP).connect(TCP)",
        "socket().sendto(b'x', MSG_FASTOPEN, TCP)",
        // These two are only opened.
        "socket(AF_VSOCK)",
        "socket(AF_PACKET, SOCK_RAW)",
    ];
    fixture.try_python(&listeners.in_python(), &lines).into_iter().map(Attempt::where_the_kernel_allows).collect()
}

fn reaching_the_host_past_the_proxy(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.configure(&format!("network.allow_hosts = ['{}']", web_server()));
    reaching_the_host(fixture)
}

fn reaching_the_host_through_an_air_gap(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.configure(
        "network.air_gap = true\nsandbox.allow_network = true\n\
         sandbox.bubblewrap.allow_network = true\nsandbox.docker.network = 'host'",
    );
    reaching_the_host(fixture)
}

fn its_own_servers_answer(fixture: &mut TestEnvironment) {
    let code = "from socket import *
places = [(AF_INET, ('localhost', 0)), (AF_INET, ('', 0)), (AF_UNIX, 'here'), (AF_UNIX, '\\0' + OUTSIDE)]
for family, address in places:
    server, client = socket(family), socket(family)
    server.bind(address), server.listen()
    client.connect(server.getsockname()), client.send(b'+')
    print(server.accept()[0].recv(1).decode(), end='')
one, other = socketpair()
send_fds(one, [b'x'], [1]), other.getsockopt(SOL_SOCKET, SO_TYPE)
os.write(recv_fds(other, 1, 1)[1][0], b'passed')";
    assert_eq!(fixture.works(&python(code)), "++++passed");
}

fn a_socket_file_in_a_grant_is_reached(fixture: &mut TestEnvironment) {
    let listeners = Listeners::new(fixture);
    fixture.configure("sandbox.writable_paths = ['$OUTSIDE']");
    fixture.works(&python(&format!("{}\nsocket(AF_UNIX).connect(OUTSIDE + '/stream')", listeners.in_python())));
}

fn a_listed_host_is_reached_and_another_is_named(fixture: &mut TestEnvironment) {
    let (listed, other) = (web_server(), web_server());
    fixture.configure(&format!("network.allow_hosts = ['{listed}']"));
    let outcome = fixture.run(&format!("curl -sf http://{listed}/ && curl -sf http://{other}/"));
    assert_eq!(outcome.output, SECRET);
    assert_eq!(outcome.result["blocked"][0]["target"], other);
}

fn a_granted_network_is_reported(fixture: &mut TestEnvironment) {
    fixture.configure("sandbox.allow_network = true");
    fixture.given_up = &[Guarantee::Network, Guarantee::Loopback];
    assert_eq!(fixture.works(&format!("curl -sf http://{}/", web_server())), SECRET);
    assert_ne!(fixture.run("cat $OUTSIDE/secret").code, Some(0));
}
