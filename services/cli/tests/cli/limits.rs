//! Input far past the limits is refused, without being read to its end.

use crate::sandbox::Sandbox;

#[tokio::test]
async fn huge_deep_and_self_multiplying_input_is_refused_from_a_file_and_from_standard_input() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = |levels| format!("---\na0: &a0 x\n{}", (1..levels).map(level).collect::<String>());
    let cases = [
        (format!("a:\n{}", "- x\n".repeat(1_500_000)), "too large"),
        (format!("[{}0]", "0,".repeat(3_000_000)), "too large"),
        ("---\na: b\n".repeat(500_000), "the rest was not read"),
        (bomb(12), "aliases expand"),
        (bomb(6).repeat(10_000), "aliases expand"),
        ("[".repeat(1_000_000), ""),
        ("- ".repeat(1_000_000), ""),
    ];
    let sandbox = Sandbox::new();
    for (text, cause) in cases {
        sandbox.write("bad.yaml", &text);
        sandbox.run("validate -f bad.yaml").await.gives(2, &["bad.yaml:", cause]);
        sandbox.run_with_input("validate -f -", &text).await.gives(2, &["<stdin>:", cause]);
    }
    let endless = "#".repeat((64 << 20) + 1);
    sandbox.write("bad.yaml", &endless);
    sandbox.run("validate -f bad.yaml").await.gives(2, &["larger than 64 MiB"]);
    sandbox.run_with_input("validate -f -", &endless).await.gives(2, &["larger than 64 MiB"]);
}
