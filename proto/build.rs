//! Generates the gRPC code with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=chipherd");
    let files = protox::compile(
        ["blobs", "gates", "pool", "runs", "shells", "workers"]
            .map(|name| format!("chipherd/v1/{name}.proto")),
        ["."],
    )?;
    // Boxed, so that the messages that carry most results stay small.
    tonic_prost_build::configure()
        .boxed(".chipherd.v1.Report.detail")
        .boxed(".chipherd.v1.End.fault")
        .boxed(".chipherd.v1.End.gleanings")
        .boxed(".chipherd.v1.Event.what.gleaned")
        .boxed(".chipherd.v1.ProcessUpdate.news.ready")
        .boxed(".chipherd.v1.ProcessUpdate.news.fault")
        .boxed(".chipherd.v1.Event.what.configured")
        .boxed(".chipherd.v1.Command.order.start")
        .compile_fds(files)?;
    Ok(())
}
