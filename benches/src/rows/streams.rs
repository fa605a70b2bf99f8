//! How fast bytes pass through prx, and how much memory it holds meanwhile.

use super::bench::Bench;
use crate::program::{bare, find, peak_memory, time};
use crate::race::{Samples, race};
use crate::report::{Row, Target, Unit};
use anyhow::Result;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;

const MEGABYTE: usize = 1_000_000;

pub fn output(bench: &Bench) -> Result<Vec<Row>> {
    let (site, megabytes) = (bench.create_site("")?, bench.select_size(1000, 20));
    let (cli, line) = (bench.create_cli(&site), &*format!("head -c {} /dev/zero", megabytes * MEGABYTE));
    let mut piped = bare(&format!("{line} | cat >/dev/null"), &site.workspace);
    let mut twice = bare(&format!("{line} | cat | cat >/dev/null"), &site.workspace);
    let mut relaying = site.command("/bin/sh".as_ref());
    relaying.args(["-c", r#""$0" run "$1" | cat >/dev/null"#]).arg(&bench.prx).arg(line);
    let [piped, twice, relayed, captured] = race(
        bench.select_effort(5, 1),
        [
            &mut || time(&mut piped),
            &mut || time(&mut twice),
            &mut || time(&mut relaying).and_then(|took| site.check_log(1).map(|()| took)),
            &mut || cli.run(&["--json", line]),
        ],
    )?;
    let floor = Row::new("A second `cat` in the pipe, for scale", &twice).against("a pipe to `cat`", &piped);
    let mut rows = vec![floor.unit(Unit::Bytes(megabytes * MEGABYTE))];
    for (how, ours, arguments) in
        [("relayed to `cat`", relayed, &[line][..]), ("captured", captured, &["--json", line])]
    {
        let row = Row::new(format!("{megabytes} MB of output, {how}"), &ours).against("a pipe to `cat`", &piped);
        rows.push(row.unit(Unit::Bytes(megabytes * MEGABYTE)).target(Target::AtLeast(0.8)));
        rows.push(memory(&mut cli.command(arguments))?.target(Target::Under(20.0)));
    }
    Ok(rows)
}

pub fn download(bench: &Bench) -> Result<Vec<Row>> {
    find("curl")?;
    let megabytes = bench.select_size(1000, 20);
    let address = serve(megabytes)?;
    let site = bench.create_site(&format!("security.network.allow_hosts = ['{address}']"))?;
    // curl fails if it gets less than the announced length.
    let curl = |options| format!("curl -qfsS -o /dev/null {options} http://{address}/");
    let (forwarded, tunnelled) = (curl("--noproxy ''"), curl("--noproxy '' --proxytunnel"));
    let (cli, mut direct) = (bench.create_cli(&site), bare(&curl("--noproxy '*'"), &site.workspace));
    let mut relayed =
        bare(&format!("curl -qfsS -o /dev/null --noproxy '*' http://{}/", relay(address)?), &site.workspace);
    let [direct, relayed, plain, tunnel] = race(
        bench.select_effort(5, 1),
        [&mut || time(&mut direct), &mut || time(&mut relayed), &mut || cli.run(&[&forwarded]), &mut || {
            cli.run(&[&tunnelled])
        }],
    )?;
    let row = |how, ours| {
        let row = Row::new(format!("{megabytes} MB through the proxy, {how}"), ours).against("direct", &direct);
        row.unit(Unit::Bytes(megabytes * MEGABYTE)).target(Target::AtLeast(0.5))
    };
    let floor = Row::new("A bare TCP relay, for scale", &relayed).against("direct", &direct);
    Ok(vec![
        floor.unit(Unit::Bytes(megabytes * MEGABYTE)),
        row("HTTP", &plain),
        row("CONNECT", &tunnel),
        memory(&mut cli.command(&[&tunnelled]))?,
    ])
}

fn memory(prx: &mut Command) -> Result<Row> {
    Ok(Row::new("prx's peak memory meanwhile", &Samples::new(vec![peak_memory(prx)?])).unit(Unit::Memory))
}

/// Starts a relay on loopback that passes one request to `server` and does nothing to the answer but copy it.
fn relay(server: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let pass = move |mut client: TcpStream| -> io::Result<u64> {
        let mut upstream = TcpStream::connect(server)?;
        upstream.write_all(BufReader::new(&client).fill_buf()?)?;
        io::copy(&mut BufReader::with_capacity(128 << 10, upstream), &mut client)
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = pass(client)));
    Ok(address)
}

/// Starts a server on loopback that answers every request with this much.
fn serve(megabytes: usize) -> Result<SocketAddr> {
    let (listener, block) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, vec![1; MEGABYTE]);
    let address = listener.local_addr()?;
    let answer = move |mut stream: TcpStream| -> io::Result<()> {
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", megabytes * MEGABYTE)?;
        (0..megabytes).try_for_each(|_| stream.write_all(&block))
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(stream)));
    Ok(address)
}
