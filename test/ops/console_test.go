//go:build ops

package ops

import (
	"context"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

var screenshot = flag.String("screenshot", "", "save a picture of the console to this file")

// browser is one tab. It fails its test on a script error, or a request to anywhere but origin.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T, origin string) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1200, 900),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	testpg.Must(t, chromedp.Listen(ctx, func(event any) {
		switch event := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("script error: %v", event.ExceptionDetails)
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(event.Request.URL, origin+"/") {
				t.Errorf("the page asked for %s", event.Request.URL)
			}
		}
	}))
	b := browser{t, ctx}
	b.do(chromedp.Navigate(origin + "/"))
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testpg.Must(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) text(selector string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("[...document.querySelectorAll(`"+selector+"`)].map(e => e.textContent).join('|')"))
	testpg.Must(b.t, err)
	return text
}

func (b browser) await(selector, want string) {
	b.t.Helper()
	testpg.Eventually(b.t, selector+" to show "+want, func() bool { return strings.Contains(b.text(selector), want) })
}

func (b browser) logIn(password string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS("#password"), password), chromedp.Click(chromedp.CSS("#login button")))
}

func TestConsoleInABrowser(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{Args: []string{"--http", "127.0.0.1:0"}, Schema: `
		CREATE TABLE orders (id int PRIMARY KEY, customer text, status text, total numeric);
		INSERT INTO orders VALUES (1042, 'Ada', 'open', 86.50);
		CREATE TABLE events (id bigserial PRIMARY KEY);
		CREATE TABLE "<b>notes" (id int PRIMARY KEY, "<i>body" text)`})
	a, b, third := c.ABC()
	race := func(first, second string) {
		a.Pause(t)
		b.Pause(t)
		a.Exec(t, first)
		b.Exec(t, second)
		a.Resume(t)
		b.Resume(t)
		c.Wait(t)
	}
	page := openBrowser(t, a.HTTP(t))
	page.await("#health.good", "healthy")
	if nodes, links := page.text("#diagram .name"), page.text("#diagram .link.good title"); nodes != "a|b|c" || strings.Count(links, "streaming") != 6 {
		t.Errorf("the diagram has nodes %s and links %s", nodes, links)
	}

	race("UPDATE orders SET status = 'shipped'", "UPDATE orders SET status = 'cancelled', total = 0")
	b.Exec(t, "COMMENT ON TABLE orders IS 'shipped or not'")
	page.await("#conflicts", "public.orders update_update")
	page.await("#ddl", "Log in to see it")
	if strings.Contains(page.text("body"), "shipped") {
		t.Error("a row shows without a login")
	}
	page.logIn("wrong")
	page.await("#login-error", "Wrong password")
	page.logIn(strings.TrimSpace(a.Ctl(t, "console-password")))
	page.await("#conflicts .differs :is(th, td)", "status|cancelled|shipped|total|0|86.50")

	page.await("#ddl td", "postgres on b|COMMENT ON TABLE orders")

	third.Pause(t, b)
	page.await("#diagram .link.warn title", "b to c: paused")
	page.await("#problems", "resume --from b")
	testpg.Eventually(t, "both charts to grow beyond their least scale", func() bool {
		b.Exec(t, "INSERT INTO events SELECT FROM generate_series(1, 20)")
		return strings.Contains(page.text("#lag text"), "|10 s|") && !strings.HasPrefix(page.text("#throughput text"), "0|5|10|")
	})
	third.Resume(t)
	page.await("#health.good", "healthy")
	if *screenshot != "" {
		picture, err := chromedp.Run(page.ctx, chromedp.FullScreenshot(100))
		testpg.Must(t, err)
		testpg.Must(t, os.WriteFile(*screenshot, picture, 0o644))
	}

	const markup = `<img src="/x" onerror="document.title=1">`
	race(`INSERT INTO "<b>notes" VALUES (1, '`+markup+`')`, `INSERT INTO "<b>notes" VALUES (1, '<script>1</script>')`)
	page.await("#conflicts .differs :is(th, td)", "<i>body|<script>1</script>|"+markup)
	page.await("#conflicts strong", `public."<b>notes"`)

	// A copy stays in progress for as long as the joiner cannot catch up.
	joiner := c.AddNode(t, testcluster.NodeOptions{})
	third.Pause(t, a)
	a.Exec(t, "INSERT INTO events DEFAULT VALUES")
	joined := make(chan error, 1)
	go func() { joined <- joiner.Try(t, "join", a.Address).Err() }()
	page.await("#sync td", "public.orders|d|")
	page.await("#diagram .node title", "d: joining")
	third.Resume(t)
	testpg.Must(t, <-joined)

	page.do(chromedp.Click(chromedp.CSS("#logout")))
	page.await("#conflicts", "Log in to see the rows")
	a.Stop(t)
	page.await("#health", "no answer")
}
