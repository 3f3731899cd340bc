//! Prints where the vendored `protoc` is, for `PROTOC`.

fn main() {
    println!("{}", protobuf_src::protoc().display());
}
