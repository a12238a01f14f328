//! The README's chart.

/// Each headline case, and the peer that it is drawn against.
const HEADLINES: [(&str, &str); 10] = [
    ("TokenBucket, allowed", "governor"),
    ("TokenBucket, refused, wait read out", "governor"),
    ("TokenBucket, 2 threads", "governor"),
    ("SlidingWindow, allowed, like for like", "rate-net"),
    ("1,000 u64 keys", "governor"),
    ("1 million u64 keys", "governor"),
    ("1 million string keys", "governor"),
    ("Redis, one hot key, 512 tasks", "one EVALSHA each"),
    ("Redis, 10,000 keys, 512 tasks", "one EVALSHA each"),
    ("HTTP layer, allowed", "tower_governor"),
];

pub fn draw(ratios: &[(String, &str, f64)]) -> String {
    let bars = HEADLINES.map(|(name, peer)| {
        ratios.iter().find(|ratio| ratio.0 == name && ratio.1 == peer).expect(name)
    });
    let (left, height) = (390.0, 64 + 26 * bars.len());
    let scale = 400.0 / bars.iter().map(|bar| bar.2).fold(1.0, f64::max);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="850" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="12" y="24" font-size="15">Times faster than the peer, in the same run</text>"#
            .into(),
    ];
    for (row, (name, peer, ratio)) in bars.into_iter().enumerate() {
        let (y, width, colour) =
            (40 + 26 * row, ratio * scale, if *ratio < 1.0 { "#c46a1b" } else { "#1f6fb2" });
        lines.push(format!(r##"<text x="{}" y="{}" text-anchor="end">{name} <tspan fill="#666">vs {peer}</tspan></text>"##, left - 8.0, y + 14));
        lines.push(format!(
            r#"<rect x="{left}" y="{y}" width="{width:.0}" height="18" fill="{colour}"/>"#
        ));
        lines.push(format!(
            r#"<text x="{:.0}" y="{}">{ratio:.2}x</text>"#,
            left + width.max(scale) + 6.0,
            y + 14
        ));
    }
    lines.push(format!(
        r##"<path d="M{:.0} 34V{}" stroke="#222" stroke-dasharray="3"/>"##,
        left + scale,
        height - 22
    ));
    lines.push(format!(
        r#"<text x="{:.0}" y="{}" font-size="11" text-anchor="middle">equal</text></svg>"#,
        left + scale,
        height - 8
    ));
    lines.join("\n") + "\n"
}
